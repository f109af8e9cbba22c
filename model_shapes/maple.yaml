# DeepGrove's ternary mixture of experts.
family: maple
sampling: {temperature: 1.0, top_k: 20, top_p: 0.95, min_p: 0, presence_penalty: 0}
thinks: true
models:
  - name: Maple
    repos:
      - deepgrove/maple-preview-GGUF
    architectures: [MapleForCausalLM]
    hidden_size: 2048
    intermediate_size: 4096
    num_hidden_layers: 24
    num_attention_heads: 16
    num_key_value_heads: 4
    head_dim: 128
    vocab_size: 151936
    moe_intermediate_size: 512
    num_experts: 256
    num_experts_per_tok: 8
    weights: [tq2_0, tq1_0]
    embedding: f16
    head: q4_k
