# The largest of the Spectra suite's ternary models. It is published as floats, which set-up packs.
family: trilm
download: f16
models:
  - name: TriLM-3.9B
    repos:
      - SpectraSuite/TriLM_3.9B_Unpacked
    hidden_size: 3072
    intermediate_size: 9216
    num_hidden_layers: 30
    num_attention_heads: 24
    num_key_value_heads: 24
    head_dim: 128
    vocab_size: 50688
    weights: [tq2_0, tq1_0]
