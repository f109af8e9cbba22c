# Microsoft's BitNet b1.58, with squared ReLU and sub-norms.
family: bitnet-2b-4t
download: packed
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
    weights: [i2_s]
