# Microsoft's ternary embedding models, with a norm before each projection.
family: bitnet-embedding
download: f16  # assumed
models:
  - name: BitNet-Embedding-270M
    repos:
      - microsoft/bitnet-embedding-270m
    architectures: [Gemma3TextModel]
    hidden_size: 640
    intermediate_size: 2048
    num_hidden_layers: 18
    num_attention_heads: 4
    num_key_value_heads: 1
    head_dim: 256
    vocab_size: 262144
    tie_word_embeddings: true
    weights: [i2_s]
  - name: BitNet-Embedding-0.6B
    repos:
      - microsoft/bitnet-embedding-0.6b
    architectures: [Qwen3Model]
    hidden_size: 1024
    intermediate_size: 3072
    num_hidden_layers: 28
    num_attention_heads: 16
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151936
    tie_word_embeddings: true
    weights: [i2_s]
