"""What is remembered of an id that a provider has issued."""

from hashlib import blake2b

from msgspec import Struct, json

from gateway.records.provider_ids import NEVER, Row

SECONDS = 30 * 86400  # as long as OpenAI keeps a response
_LONGEST_ID = 200


class Binding(Struct, frozen=True, array_like=True, gc=False):
    """To whom an id was issued, and by which model and key. New fields go last, with a default."""

    kind: str  # reply, item, compaction, file, container, audio or token; a guard's restriction; a container's session
    tenant: str  # its id, or a person's within it: `Agent.owner`
    issued: float
    provider: str
    model: str
    key: str  # its fingerprint
    conversation: str
    held: bool  # the provider can resolve it
    tokens: int = 0  # in and out, which a call that continues from it is billed for
    agent: str = ""
    found: bool = False  # a file that a search came upon. Such a binding never takes the place of another
    deleted: float = 0.0  # when. It is then nobody's, and is kept only to place a list's cursor
    restricted_by: tuple[str, ...] = ()  # the guards that had restricted its conversation

    @property
    def expires(self) -> float:
        if self.deleted:
            return self.deleted + SECONDS
        return NEVER if self.kind == "file" else self.issued + SECONDS

    @property
    def opens_something(self) -> bool:
        """Whether another tenant would gain by it. Servers that hold nothing may repeat their ids."""
        return (self.held or self.kind == "compaction") and not self.deleted

    def is_of(self, model: str, key: str) -> bool:
        return self.model == model and self.key == key


encode = json.Encoder().encode
decode = json.Decoder(Binding).decode


def stored_as(id: str) -> str:
    """An id as any database can keep it."""
    if len(id) <= _LONGEST_ID and id.isascii() and id.isprintable():
        return id
    return f"\t{blake2b(id.encode(errors='surrogatepass'), digest_size=16).hexdigest()}"


def as_row(id: str, binding: Binding) -> Row:
    return stored_as(id), binding.tenant, binding.issued, binding.expires, encode(binding)
