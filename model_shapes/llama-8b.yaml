# Llama 3 8B, fine-tuned to 1.58 bits.
family: llama-8b
download: packed
models:
  - name: Llama3-8B-1.58
    repos:
      - HF1BitLLM/Llama3-8B-1.58-100B-tokens
    hidden_size: 4096
    intermediate_size: 14336
    num_hidden_layers: 32
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 128256
    weights: [i2_s]
    tiles:
      - {kernel: i2_s, isa: avx2, shape: [4096, 14336], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl1, isa: avx2, shape: [4096, 14336], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tl2, isa: avx2, shape: [4096, 14336], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 1024, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
