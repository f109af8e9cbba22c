# OpenBMB's ternary MiniCPM models. Whether 3B ties its head has not been confirmed.
family: bitcpm
download: tq2_0
models:
  - name: BitCPM-0.5B
    repos:
      - openbmb/BitCPM-CANN-0.5B-gguf
      - openbmb/BitCPM-CANN-0.5B
    architectures: [MiniCPMForCausalLM]
    hidden_size: 1024
    intermediate_size: 4096
    num_hidden_layers: 24
    num_attention_heads: 16
    num_key_value_heads: 2
    head_dim: 64
    vocab_size: 73448
    tie_word_embeddings: true
    weights: [tq2_0, tq1_0]
  - name: BitCPM-1B
    repos:
      - openbmb/BitCPM-CANN-1B-gguf
      - openbmb/BitCPM-CANN-1B
    hidden_size: 2048
    intermediate_size: 6144
    num_hidden_layers: 28
    num_attention_heads: 16
    num_key_value_heads: 2
    head_dim: 128
    vocab_size: 73448
    weights: [tq2_0, tq1_0]
  - name: BitCPM-3B
    repos:
      - openbmb/BitCPM-CANN-3B-gguf
      - openbmb/BitCPM-CANN-3B
    hidden_size: 2560
    intermediate_size: 10240
    num_hidden_layers: 32
    num_attention_heads: 32
    num_key_value_heads: 2
    head_dim: 128
    vocab_size: 73448
    weights: [tq2_0, tq1_0]
  - name: BitCPM-8B
    repos:
      - openbmb/BitCPM-CANN-8B-gguf
      - openbmb/BitCPM-CANN-8B
    architectures: [MiniCPMForCausalLM]
    hidden_size: 4096
    intermediate_size: 16384
    num_hidden_layers: 32
    num_attention_heads: 32
    num_key_value_heads: 2
    head_dim: 128
    vocab_size: 73448
    weights: [tq2_0, tq1_0]
