# Microsoft's BitNet b1.58, with squared ReLU and sub-norms.
family: bitnet-2b-4t
models:
  - name: BitNet-2B-4T
    repos:
      - microsoft/bitnet-b1.58-2B-4T
      - microsoft/bitnet-b1.58-2B-4T-bf16
      - microsoft/bitnet-b1.58-2B-4T-gguf
    architectures: [BitNetForCausalLM]
    hidden_size: 2560
    intermediate_size: 6912
    num_hidden_layers: 30
    num_attention_heads: 20
    num_key_value_heads: 5
    head_dim: 128
    vocab_size: 128256
    tie_word_embeddings: true
    tiles:
      - {kernel: i2_s, isa: avx2, shape: [640, 2560], from_tokens: 1, to_tokens: 1, rows: 32, tokens: 1, job_rows: 256, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: i2_s, isa: avx2, shape: [6912, 2560], from_tokens: 6, to_tokens: 15, rows: 32, tokens: 3, job_rows: 256, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: i2_s, isa: avx2, shape: [6912, 2560], from_tokens: 64, rows: 16, tokens: 16, method: token_tables, job_rows: 2048, job_tokens: 128, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
