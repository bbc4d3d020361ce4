"""What a language model is asked about a class, and which sentences of its replies are kept."""

import re

from gil.cache_format.names import spoken_name
from gil.extract.texts.chat_server import ChatServer, UnusableReply

SENTENCES = 8  # for each class, as most shipped ones have
# Without the numbers, a small model may repeat one line until the server stops it.
_QUESTION = (
    'Write a numbered list of {count} different short sentences that describe what is seen in {footage} of "{action}". '
    "Name the action in each, vary the people and places, and say only what is visible."
)
# A further question is worded anew, because a server that does not sample would give the same reply.
_FOOTAGE = ("a video", "security camera footage", "a close-up", "a phone video", "a wide shot")
# A small model follows an example better than it follows instructions.
_EXAMPLE_ACTION = "flying a kite"
_EXAMPLE = (
    "A person flies a kite on a windy beach.",
    "Someone runs across a field, pulling a kite into the air.",
    "A distant figure holds a long string that leads up to a kite.",
    "Hands let out the line of a kite.",
    "A woman leans back and looks up at the kite that she is flying.",
    "High above a park, a bright kite swoops on its string.",
    "An older man steers a flying kite with a handle in each hand.",
    "Two people launch a kite from a grassy hill.",
)

_THINKING = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_BULLET = re.compile(r"^\s*(\d+[.):]|[-*\u2022])\s+")
_SENTENCE_GAP = re.compile(r"(?<=[a-z]{2}[.!?])\"?,?\s+\"?(?=[A-Z])")
# The model speaking of itself, as in a refusal that the server does not mark as one.
_CHATTER = re.compile(r"(I|Sorry|As an AI|Sure|Certainly|Here (is|are)|Here.s|Let me know|Please|Unfortunately)\b")
_FEWEST_WORDS, _MOST_WORDS = 3, 60


def ask_for_sentences(server: ChatServer, name: str) -> list[str]:
    """Up to `SENTENCES` different ones, and at least one."""
    sentences: dict[str, None] = {}
    for footage in _FOOTAGE:
        try:
            reply = server.ask(_write_messages(spoken_name(name), footage))
        except UnusableReply:
            if not sentences:
                raise
            break
        sentences |= dict.fromkeys(_pick_sentences(reply))
        if len(sentences) >= SENTENCES:
            break
    if not sentences:
        raise UnusableReply("the replies held no description" if reply.strip() else "the replies were empty")
    return list(sentences)[:SENTENCES]


def _write_messages(action: str, footage: str) -> list[dict[str, str]]:
    example_reply = "\n".join(f"{number}. {sentence}" for number, sentence in enumerate(_EXAMPLE, 1))
    return [
        {"role": "user", "content": _QUESTION.format(count=SENTENCES, footage=_FOOTAGE[0], action=_EXAMPLE_ACTION)},
        {"role": "assistant", "content": example_reply},
        {"role": "user", "content": _QUESTION.format(count=SENTENCES, footage=footage, action=action)},
    ]


def _pick_sentences(reply: str) -> list[str]:
    sentences = []
    for line in _THINKING.sub("", reply).splitlines():
        plain = _BULLET.sub("", line).replace("**", "").strip(' \t",[]\u201c\u201d')
        is_heading = plain.startswith("#") or plain.endswith(":")
        if not is_heading and not _CHATTER.match(plain):
            sentences += _SENTENCE_GAP.split(plain)
    new = [sentence for sentence in sentences if sentence not in _EXAMPLE]
    return [sentence for sentence in new if _FEWEST_WORDS <= len(sentence.split()) <= _MOST_WORDS]
