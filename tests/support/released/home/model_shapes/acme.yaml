# A comment above.
family: acme
models:
  - name: Acme  # and one beside
    hidden_size: 512
    intermediate_size: 512
    num_hidden_layers: 2
    num_attention_heads: 4
    vocab_size: 512
    tiles:
      - {kernel: tl1, isa: avx2, shape: [512, 512], rows: 64, tokens: 2, job_rows: 256}
      - {kernel: i2_s, isa: avx2, shape: [512, 512], from_tokens: 1, rows: 32, tokens: 1, tuned_on: 'AMD EPYC (family 25 model 1), 1 thread'}
      - {kernel: i2_s, isa: avx2, shape: [512, 512], from_tokens: 2, rows: 32, tokens: 1, tuned_on: 'AMD EPYC (family 25 model 1), 1 thread'}
      - {kernel: i2_s, isa: avx2, shape: [512, 512], from_tokens: 16, rows: 16, tokens: 16, method: token_tables, tuned_on: 'AMD EPYC (family 25 model 1), 1 thread'}
