# TII's Falcon-Edge models, trained ternary from the start.
family: falcon-e
download: packed
models:
  - name: Falcon-E-1B
    repos:
      - tiiuae/Falcon-E-1B-Instruct
      - tiiuae/Falcon-E-1B-Base
      - tiiuae/Falcon-E-1B-Instruct-GGUF
    hidden_size: 2048
    intermediate_size: 9216
    num_hidden_layers: 24
    num_attention_heads: 16
    num_key_value_heads: 2
    head_dim: 128
    vocab_size: 32768
    weights: [i2_s]
    tiles:
      - {kernel: tl1, isa: avx512_vbmi, shape: [2048, 2048], from_tokens: 3, to_tokens: 5, threads: 2, rows: 32, tokens: 8, method: direct, job_rows: 512, tuned_on: 'AMD EPYC (family 26 model 2), 2 threads'}
      - {kernel: tl1, isa: avx512_vbmi, shape: [9216, 2048], from_tokens: 3, to_tokens: 5, threads: 2, rows: 32, tokens: 8, method: direct, job_rows: 512, tuned_on: 'AMD EPYC (family 26 model 2), 2 threads'}
      - {kernel: tl1, isa: avx512_vbmi, shape: [9216, 2048], from_tokens: 16, to_tokens: 32, threads: 2, rows: 32, tokens: 8, method: direct, job_rows: 512, tuned_on: 'AMD EPYC (family 26 model 2), 2 threads'}
      - {kernel: tl1, isa: avx512_vbmi, shape: [2048, 9216], from_tokens: 3, to_tokens: 5, threads: 2, rows: 32, tokens: 1, tuned_on: 'AMD EPYC (family 26 model 2), 2 threads'}
      - {kernel: tl1, isa: avx512_vbmi, shape: [2048, 9216], from_tokens: 6, to_tokens: 15, threads: 2, rows: 32, tokens: 8, method: direct, job_rows: 512, tuned_on: 'AMD EPYC (family 26 model 2), 2 threads'}
      - {kernel: tl1, isa: avx512_vbmi, shape: [2048, 9216], from_tokens: 64, threads: 2, rows: 32, tokens: 8, job_rows: 512, tuned_on: 'AMD EPYC (family 26 model 2), 2 threads'}
      - {kernel: tl1, isa: avx2, shape: [2048, 9216], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [2048, 9216], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [2048, 9216], from_tokens: 2, to_tokens: 5, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
  - name: Falcon-E-3B
    repos:
      - tiiuae/Falcon-E-3B-Instruct
      - tiiuae/Falcon-E-3B-Base
      - tiiuae/Falcon-E-3B-Instruct-GGUF
    hidden_size: 2048
    intermediate_size: 13312
    num_hidden_layers: 32
    num_attention_heads: 16
    num_key_value_heads: 2
    head_dim: 128
    vocab_size: 32768
    weights: [i2_s]
    tiles:
      - {kernel: i2_s, isa: avx2, shape: [2048, 13312], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl1, isa: avx2, shape: [2048, 13312], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [2048, 13312], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
