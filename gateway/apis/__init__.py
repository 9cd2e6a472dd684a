"""One module per API: read a request, patch it, observe a reply, render an error. No I/O.

`Api` is what an API must tell; `Body` is a request; `scanner` reads replies.
"""

from gateway.apis.base import Api
from gateway.apis.chat import Chat
from gateway.apis.decisions import Decisions
from gateway.apis.embeddings import Embeddings
from gateway.apis.messages import CountTokens, Messages
from gateway.apis.responses import Responses

APIS: dict[str, Api] = {
    wire.name: wire for wire in (Chat(), Responses(), Messages(), CountTokens(), Embeddings(), Decisions())
}
