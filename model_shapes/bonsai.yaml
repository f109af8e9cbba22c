# PrismML's 1-bit models, with a scale for every 128 weights. Their dimensions are Ternary Bonsai's.
family: bonsai
sampling: {temperature: 0.5, top_k: 20, top_p: 0.85, min_p: 0, presence_penalty: 0}
tools: true
models:
  - name: Bonsai-1.7B
    repos:
      - prism-ml/Bonsai-1.7B-gguf
      - prism-ml/Bonsai-1.7B-unpacked
    architectures: [Qwen3ForCausalLM]
    hidden_size: 2048
    intermediate_size: 6144
    num_hidden_layers: 28
    num_attention_heads: 16
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151669
    tie_word_embeddings: true
    weights: [q1_0]
    embedding: low_bit
  - name: Bonsai-4B
    repos:
      - prism-ml/Bonsai-4B-gguf
      - prism-ml/Bonsai-4B-unpacked
    architectures: [Qwen3ForCausalLM]
    hidden_size: 2560
    intermediate_size: 9728
    num_hidden_layers: 36
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151669
    tie_word_embeddings: true
    weights: [q1_0]
    embedding: low_bit
  - name: Bonsai-8B
    repos:
      - prism-ml/Bonsai-8B-gguf
      - prism-ml/Bonsai-8B-unpacked
    architectures: [Qwen3ForCausalLM]
    hidden_size: 4096
    intermediate_size: 12288
    num_hidden_layers: 36
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151669
    weights: [q1_0]
    embedding: low_bit
    head: low_bit
  - name: Bonsai-27B
    repos:
      - prism-ml/Bonsai-27B-gguf
    mmproj: Bonsai-27B-mmproj-Q8_0.gguf
    architectures: [Qwen3_5ForCausalLM]
    hidden_size: 5120
    intermediate_size: 17408
    num_hidden_layers: 64
    num_attention_heads: 24
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 248320
    linear_num_value_heads: 48
    weights: [q1_0]
    embedding: low_bit
    head: low_bit
    gates: low_bit
    sampling: {temperature: 0.7, top_p: 0.95}
    thinks: true
