"""A byte-level BPE tokenizer that knows a few English words and can spell any other text."""

import json
from pathlib import Path

VOCABULARY_SIZE = 512
SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
PAD_TOKEN = 0
START_TOKEN = 1
END_TOKEN = 2
WORDS = """
a an and are as at be bell bird boat but by calm can cloud cold dark day deep far fish fog for from has he hill home in
is it lamp land last light long low moon near new night no not of old on one or out over rain red rock rope sail salt
sand sea see she ship shore sky slow star stone storm sun that the then they this tide to tower two under up warm was
water wave we when wide wind with you
"""
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def byte_symbols() -> list[str]:
    """The character that stands for each byte: itself if it is visible, and else the next one from U+0100 on."""
    spare = (chr(code) for code in range(256, 512))
    return [chr(byte) if chr(byte).isprintable() and byte != ord(" ") else next(spare) for byte in range(256)]


def build_vocabulary() -> tuple[dict[str, int], list[list[str]], list[int]]:
    """The tokens with their ids, the merges, and the ids of the whole words."""
    symbols = byte_symbols()
    ids = {token: index for index, token in enumerate([*SPECIAL_TOKENS, *symbols])}
    merges = []
    words = []
    for word in WORDS.split():
        token = symbols[ord(" ")]
        for letter in word:
            if token + letter not in ids:
                ids[token + letter] = len(ids)
                merges.append([token, letter])
            token += letter
        words.append(ids[token])
    for index in range(len(ids), VOCABULARY_SIZE):
        ids[f"<|reserved_{index}|>"] = index
    return ids, merges, words


TOKEN_IDS, MERGES, WORD_IDS = build_vocabulary()


def write_json(path: Path, content: dict) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")


def write_tokenizer(folder: Path, *, appends_end_token: bool = False) -> None:
    """Writes the tokenizer's files. An encoder's tokenizer ends each text with the end token, as T5's does."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    end = SPECIAL_TOKENS[END_TOKEN]
    first = [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": end, "type_id": 0}}]
    appending = {
        "type": "TemplateProcessing",
        "single": first,
        "pair": [*first, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {end: {"id": end, "ids": [END_TOKEN], "tokens": [end]}},
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": token, **flags} for index, token in enumerate(SPECIAL_TOKENS)],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": appending if appends_end_token else byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": TOKEN_IDS, "merges": MERGES},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    roles = {"bos_token": START_TOKEN, "eos_token": END_TOKEN, "pad_token": PAD_TOKEN}
    write_json(folder / "tokenizer_config.json", {role: SPECIAL_TOKENS[index] for role, index in roles.items()})
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8", newline="\n")
