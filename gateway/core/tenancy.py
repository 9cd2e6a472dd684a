"""A tenant's id, which tells it from a deleted tenant that had the same name.

What belongs to a tenant is kept under its id: budgets, conversations, replays, outcomes and the state at providers.
Settings, reports and metrics go by its name. The first tenant of a name has that name for its id.

A person who signs in has a part of their tenant to themselves, for all of those but budgets.
"""

from hashlib import blake2b

_SEPARATOR = "\t"  # which no name can have
_PERSON = "\n"  # nor this


def tenant_id(name: str, since: float) -> str:
    """The id of the tenant that took over a name at this time, or with 0 of the first to have it."""
    return f"{name}{_SEPARATOR}{since:.3f}" if since else name


def tenant_name(id: str) -> str:
    """The name of the tenant that has this id."""
    return id.partition(_SEPARATOR)[0]


def tenant_since(id: str) -> float:
    """When a tenant took over its name, or 0. Records from before then are another tenant's."""
    return float(id.partition(_SEPARATOR)[2] or 0)


def persons_own(shared: str, person: str) -> str:
    """The id of a person's own part of a tenant or an agent. With no person, it is the shared one.

    It has a digest of their name, so that what is kept under it names nobody.
    """
    if not person:
        return shared
    return f"{shared}{_PERSON}{blake2b(person.encode(), digest_size=16).hexdigest()}"


def persons_digest(owner: str) -> str:
    """The digest that a person's id ends with, or nothing for a tenant's."""
    return owner.partition(_PERSON)[2]


def tenant_of(owner: str) -> str:
    """The id of the tenant that an owner is, or is a person of."""
    return owner.partition(_PERSON)[0]
