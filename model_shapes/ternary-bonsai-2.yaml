# PrismML's rotated ternary models. The rotation's block is known for 2B and for 2-27B, and assumed for the
# others. A file's own is always the one that is used.
family: ternary-bonsai-2
sampling: {temperature: 1.0, top_k: 20, top_p: 0.95, min_p: 0, presence_penalty: 1.0}
sampling_no_think: {temperature: 0.7, top_k: 20, top_p: 0.8, min_p: 0, presence_penalty: 1.5}
thinks: true
tools: true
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
    download: pq2_0  # the type that comes with a draft block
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
    tiles:
      - {kernel: q2_0, isa: avx2, shape: [2560, 4096], from_tokens: 1, to_tokens: 1, threads: 2, rows: 32, tokens: 1, job_rows: 512, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
  - name: Ternary-Bonsai-2-9B
    download: pq2_0  # the type that comes with a draft block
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
    # PrismML's llama.cpp on the PQ2_0 file, on Metal: the three likeliest tokens of the first 8 steps, rounded.
    # They are in crates/oxibonsai-model/tests/fixtures/bonsai2_golden/ at commit 2054be3; see NOTICE.
    fingerprint:
      source: PrismML's llama.cpp, as recorded by OxiBonsai (https://github.com/cool-japan/oxibonsai)
      files:
        - {bytes: 7206168928, sha256: 3907dc1658db1f78a9826bf8d5bcb8dc65db0d466388937af57f2294fae62ec1}  # PQ2_0
        - {bytes: 5946648928, sha256: 53107f530aa52eb00912263ab1ee29bd199261c87cd7b4ad4ca1318c1fe33ee3}  # PTQ1_0
        - {bytes: 7626008928, sha256: 4f99aed01b8a877e153f9aa6569a4440fe17c59701cc0953e36d7f460549e70e}  # Q2_0
      # Four times the spread: bonsai2_golden_cpu/ differs from these numbers by 0.0081 on average, and 0.036 at most.
      tolerance: {mean: 0.032, worst: 0.145}
      prompts:
        - text: "The capital of Japan is"
          ids: [760, 6511, 314, 6124, 369]
          steps:
            - [[25358, -0.412], [198, -3.075], [25, -3.766]]
            - [[13, -0.341], [11, -1.726], [318, -4.034]]
            - [[198, -1.311], [25358, -1.948], [271, -2.006]]
            - [[760, -0.696], [51076, -2.775], [32, -3.316]]
            - [[6511, -0.363], [6823, -3.459], [7526, -4.437]]
            - [[314, -0.028], [3177, -3.973], [369, -5.400]]
            - [[9338, -1.200], [6124, -1.739], [5440, -2.448]]
            - [[369, -0.013], [248046, -5.720], [30, -6.791]]
        - text: "def fibonacci(n):"
          ids: [727, 73111, 1393, 1590]
          steps:
            - [[198, -0.023], [653, -5.098], [460, -5.406]]
            - [[262, -0.047], [220, -4.698], [720, -5.136]]
            - [[413, -0.588], [264, -1.773], [4071, -2.124]]
            - [[307, -0.012], [318, -5.654], [524, -6.082]]
            - [[2564, -0.554], [606, -1.679], [361, -1.699]]
            - [[220, -0.018], [15, -4.293], [16, -5.622]]
            - [[15, -0.261], [16, -1.605], [17, -3.592]]
            - [[25, -0.008], [466, -5.307], [535, -5.924]]
        - text: "Once upon a time, in a small village by the sea,"
          ids: [12162, 5028, 264, 854, 11, 303, 264, 2526, 13721, 539, 279, 9117, 11]
          steps:
            - [[1017, -0.183], [11815, -2.352], [264, -3.657]]
            - [[11815, -0.398], [557, -1.359], [14217, -3.947]]
            - [[264, -0.276], [449, -1.628], [1330, -3.369]]
            - [[3777, -1.013], [3616, -2.055], [7914, -2.199]]
            - [[3616, -0.783], [7914, -1.797], [7397, -1.883]]
            - [[6725, -0.041], [440, -4.524], [852, -5.017]]
            - [[3851, -1.432], [45714, -1.691], [436, -2.193]]
            - [[4897, -0.015], [16587, -5.694], [75922, -5.810]]
    tiles:
      - {kernel: q2_0, isa: avx2, shape: [17408, 5120], from_tokens: 64, threads: 2, rows: 16, tokens: 16, method: token_tables, job_rows: 4096, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tq1_0, isa: avx2, shape: [5120, 6144], from_tokens: 64, threads: 2, rows: 16, tokens: 16, method: token_tables, job_rows: 4096, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
  - name: Ternary-Bonsai-2.5-27B
    download: pq2_0  # the type that comes with a draft block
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
    tiles:
      - {kernel: q2_0, isa: avx2, shape: [17408, 5120], from_tokens: 64, threads: 2, rows: 16, tokens: 16, method: token_tables, job_rows: 4096, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
      - {kernel: tq1_0, isa: avx2, shape: [5120, 6144], from_tokens: 64, threads: 2, rows: 16, tokens: 16, method: token_tables, job_rows: 4096, tuned_on: 'AMD EPYC (family 25 model 1), 2 threads'}
