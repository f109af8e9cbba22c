# TII's Falcon3 models, fine-tuned to 1.58 bits.
family: falcon3
download: packed
models:
  - name: Falcon3-1B
    repos:
      - tiiuae/Falcon3-1B-Instruct-1.58bit
      - tiiuae/Falcon3-1B-Instruct-1.58bit-GGUF
    hidden_size: 2048
    intermediate_size: 8192
    num_hidden_layers: 18
    num_attention_heads: 8
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 131072
    weights: [i2_s]
    tiles:
      - {kernel: tl1, isa: avx2, shape: [2048, 8192], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [2048, 8192], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [2048, 8192], from_tokens: 2, to_tokens: 5, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
  - name: Falcon3-3B
    repos:
      - tiiuae/Falcon3-3B-Instruct-1.58bit
      - tiiuae/Falcon3-3B-Instruct-1.58bit-GGUF
    hidden_size: 3072
    intermediate_size: 9216
    num_hidden_layers: 22
    num_attention_heads: 12
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 131072
    weights: [i2_s]
    tiles:
      - {kernel: i2_s, isa: avx2, shape: [3072, 9216], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl1, isa: avx2, shape: [3072, 9216], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [3072, 9216], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [3072, 9216], from_tokens: 2, to_tokens: 5, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
  - name: Falcon3-7B
    repos:
      - tiiuae/Falcon3-7B-Instruct-1.58bit
      - tiiuae/Falcon3-7B-Instruct-1.58bit-GGUF
    hidden_size: 3072
    intermediate_size: 23040
    num_hidden_layers: 28
    num_attention_heads: 12
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 131080
    weights: [i2_s]
    tiles:
      - {kernel: i2_s, isa: avx2, shape: [3072, 23040], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: i2_s, isa: avx2, shape: [3072, 23040], from_tokens: 2, to_tokens: 5, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [3072, 23040], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
  - name: Falcon3-10B
    repos:
      - tiiuae/Falcon3-10B-Instruct-1.58bit
      - tiiuae/Falcon3-10B-Instruct-1.58bit-GGUF
    hidden_size: 3072
    intermediate_size: 23040
    num_hidden_layers: 40
    num_attention_heads: 12
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 131072
    weights: [i2_s]
    tiles:
      - {kernel: i2_s, isa: avx2, shape: [3072, 23040], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: i2_s, isa: avx2, shape: [3072, 23040], from_tokens: 2, to_tokens: 5, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [3072, 23040], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
