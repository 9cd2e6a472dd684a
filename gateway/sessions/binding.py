"""What is remembered of an id that a provider has issued."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct, json
from msgspec.structs import replace

from gateway.core.tenancy import persons_digest
from gateway.records import keyring
from gateway.records.provider_ids import NEVER, Row

SECONDS = 30 * 86400  # as long as OpenAI keeps a response
_LONGEST_ID = 200
_ENCRYPTED = "~"  # the mark of a conversation's key that is stored encrypted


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
_decode = json.Decoder(Binding).decode


def stored_as(id: str) -> str:
    """An id as any database can keep it."""
    if len(id) <= _LONGEST_ID and id.isascii() and id.isprintable():
        return id
    return f"\t{blake2b(id.encode(errors='surrogatepass'), digest_size=16).hexdigest()}"


def as_row(id: str, binding: Binding) -> Row:
    """A binding as it is stored, with no digest that a guess at a person or a conversation can be checked against."""
    owner = stored_owners(binding.tenant)[0]
    conversation = binding.conversation
    if conversation and keyring.is_in_use():
        conversation = _ENCRYPTED + keyring.encrypted(conversation)
    stored = replace(binding, tenant=owner, conversation=conversation)
    return stored_as(id), owner, binding.issued, binding.expires, encode(stored)


def from_rows(bodies: Iterable[bytes], owner: str) -> list[Binding]:
    """An id's stored bindings, in which this owner has the id that it has in memory."""
    bindings = [_decrypted(_decode(body)) for body in bodies]
    if not persons_digest(owner):
        return bindings
    forms = stored_owners(owner)
    newest = next((each for each in bindings if each.tenant == forms[0]), None)  # which outdates any other form's
    return [replace(newest or each, tenant=owner) if each.tenant in forms else each for each in bindings]


def stored_owners(owner: str) -> list[str]:
    """The ids that an owner's rows may have. The first is for a new one."""
    digest = persons_digest(owner)
    return [owner.removesuffix(digest) + each for each in keyring.every_form(digest)] if digest else [owner]


def _decrypted(binding: Binding) -> Binding:
    if not binding.conversation.startswith(_ENCRYPTED):
        return binding
    stored = binding.conversation.removeprefix(_ENCRYPTED)
    return replace(binding, conversation=keyring.decrypted(stored) or stored)  # which still tells it from others
