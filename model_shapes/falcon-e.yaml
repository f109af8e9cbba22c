# TII's Falcon-Edge models, trained ternary from the start.
family: falcon-e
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
