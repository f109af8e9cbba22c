# PrismML's rotated ternary models. The rotation's block is known for 2B and for 2-27B, and assumed for the
# others. A file's own is always the one that is used.
family: ternary-bonsai-2
sampling: {temperature: 1.0, top_k: 20, top_p: 0.95, min_p: 0, presence_penalty: 1.0}
sampling_no_think: {temperature: 0.7, top_k: 20, top_p: 0.8, min_p: 0, presence_penalty: 1.5}
thinks: true
models:
  - name: Ternary-Bonsai-2-2B
    repos:
      - prism-ml/Ternary-Bonsai-2-2B-gguf
    mmproj: Ternary-Bonsai-2-2B-mmproj-Q8_0.gguf
    architectures: [Qwen3_5ForCausalLM]
    hidden_size: 2048
    intermediate_size: 6144
    num_hidden_layers: 24
    num_attention_heads: 8
    num_key_value_heads: 2
    head_dim: 256
    vocab_size: 248320
    linear_num_value_heads: 16
    tie_word_embeddings: true
    weights: [q2_0, pq2_0, ptq1_0]
    embedding: low_bit
    rotation_block: 512
  - name: Ternary-Bonsai-2-4B
    repos:
      - prism-ml/Ternary-Bonsai-2-4B-gguf
    mmproj: Ternary-Bonsai-2-4B-mmproj-Q8_0.gguf
    architectures: [Qwen3_5ForCausalLM]
    hidden_size: 2560
    intermediate_size: 9216
    num_hidden_layers: 32
    num_attention_heads: 16
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 248320
    linear_num_value_heads: 32
    tie_word_embeddings: true
    weights: [q2_0, pq2_0, ptq1_0]
    embedding: low_bit
    rotation_block: 512
  - name: Ternary-Bonsai-2-9B
    repos:
      - prism-ml/Ternary-Bonsai-2-9B-gguf
    mmproj: Ternary-Bonsai-2-9B-mmproj-Q8_0.gguf
    architectures: [Qwen3_5ForCausalLM]
    hidden_size: 4096
    intermediate_size: 12288
    num_hidden_layers: 32
    num_attention_heads: 16
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 248320
    linear_num_value_heads: 32
    weights: [q2_0, pq2_0, ptq1_0]
    embedding: low_bit
    head: low_bit
    rotation_block: 1024
  - name: Ternary-Bonsai-2-27B
    repos:
      - prism-ml/Ternary-Bonsai-2-27B-gguf
      - prism-ml/Ternary-Bonsai-2-27B-gguf-dev
    mmproj: Ternary-Bonsai-2-27B-mmproj-Q8_0.gguf
    architectures: [Qwen3_5ForCausalLM]
    hidden_size: 5120
    intermediate_size: 17408
    num_hidden_layers: 64
    num_attention_heads: 24
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 248320
    linear_num_value_heads: 48
    weights: [q2_0, pq2_0, ptq1_0]
    embedding: low_bit
    head: low_bit
    rotation_block: 1024
    gates: bf16
    sampling: {min_p: 0.05, presence_penalty: 0}
    effort: medium  # the makers' advice for slow machines; the template's own is xhigh
  - name: Ternary-Bonsai-2.5-27B
    repos:
      - prism-ml/Ternary-Bonsai-2.5-27B-GGUF
    mmproj: Ternary-Bonsai-2.5-27B-mmproj-Q8_0.gguf
    architectures: [Qwen3_5ForCausalLM]
    hidden_size: 5120
    intermediate_size: 17408
    num_hidden_layers: 64
    num_attention_heads: 24
    num_key_value_heads: 4
    head_dim: 256
    vocab_size: 248320
    linear_num_value_heads: 48
    weights: [q2_0, pq2_0, ptq1_0]
    embedding: low_bit
    head: low_bit
    rotation_block: 1024
    sampling: {min_p: 0.05, presence_penalty: 0}  # 2-27B's, as no advice for 2.5 is known
    effort: medium
