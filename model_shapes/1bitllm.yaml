# 1bitLLM's reproductions of the BitNet b1.58 paper, with SiLU and sub-norms.
family: 1bitllm
download: f32
models:
  - name: 1bitLLM-large
    repos:
      - 1bitLLM/bitnet_b1_58-large
    architectures: [BitnetForCausalLM]
    hidden_size: 1536
    intermediate_size: 4096
    num_hidden_layers: 24
    num_attention_heads: 16
    num_key_value_heads: 16
    head_dim: 96
    vocab_size: 32002
    tie_word_embeddings: true
    weights: [i2_s]
  - name: 1bitLLM-xl
    # Only the two widths are confirmed; the rest is second-hand.
    repos:
      - 1bitLLM/bitnet_b1_58-xl
    architectures: [BitnetForCausalLM]
    hidden_size: 2048
    intermediate_size: 5460
    num_hidden_layers: 24
    num_attention_heads: 32
    num_key_value_heads: 32
    head_dim: 64
    vocab_size: 32002
    tie_word_embeddings: true
    weights: [i2_s]
  - name: 1bitLLM-3B
    repos:
      - 1bitLLM/bitnet_b1_58-3B
    architectures: [BitnetForCausalLM]
    hidden_size: 3200
    intermediate_size: 8640
    num_hidden_layers: 26
    num_attention_heads: 32
    num_key_value_heads: 32
    head_dim: 100
    vocab_size: 32002
    tie_word_embeddings: true
    weights: [i2_s]
