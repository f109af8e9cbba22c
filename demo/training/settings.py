"""The model's shape, special tokens and chat format."""

SEED = 1

HIDDEN, INTERMEDIATE, LAYERS = 256, 768, 8
HEADS, KV_HEADS, HEAD_DIM = 4, 2, 64
ROPE_THETA = 100_000.0
NORM_EPSILON = 1e-5
CONTEXT = 1024
VOCABULARY = 2011
EMBEDDING_ROWS = 2048

BOS, END_OF_TEXT, PAD = "<|begin_of_text|>", "<|end_of_text|>", "<|pad|>"
IM_START, IM_END = "<|im_start|>", "<|im_end|>"
# The model never uses <|eot_id|>, but without it the ids would differ from those it was trained on.
SPECIAL_TOKENS = [BOS, END_OF_TEXT, PAD, IM_START, IM_END, "<|eot_id|>"]
SPACE_TOKENS = [" " * 8, " " * 4]

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
