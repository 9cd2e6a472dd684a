"""Gives a provider's error its class: from a specific code first, then from its words, then from its status."""

import re
from collections.abc import Mapping

from gateway.core.failure import Failure
from gateway.core.failure import FailureClass as Class
from gateway.failures.error_codes import CODES, PAGE_STATUSES, PROVIDER_CODES, STATUS_OF, STATUSES, Meaning, plain
from gateway.failures.error_phrases import ONLY_THIS_REQUEST, REJECTIONS, RULES
from gateway.failures.provider_error import ProviderError, read_provider_error
from gateway.failures.retry_hints import retry_after

_HTTP_ERROR = re.compile(r"[45][0-9][0-9]")
_ZAI_CODE = re.compile(r"1[0-3][0-9][0-9]")
_CODE_IN_MESSAGE = {"minimax": re.compile(r"\((\d{4})\)$"), "zai": re.compile(r"^\[(\d{4})\]\[")}
_QUOTATION = re.compile(r"""(?<!\w)(?:'.*?(?:'(?!\w)|$)|"[^"]*"?|`[^`]*`?)""", re.DOTALL)
_MAX_SPELLED = 8
_WORD_BREAK = re.compile(r"[_.-]|(?<=[a-z])(?=[A-Z])")
_LIMIT_AND_SIZE = re.compile(r"\blimit:? (\d{1,12}),(?: used:? \d{1,12},)? requested:? ~?(\d{1,12})")
_ABOUT_THE_REQUEST = (Class.BAD_REQUEST, Class.CONTEXT_OVERFLOW, Class.CONTENT_REFUSAL)
_NOT_A_CODE = frozenset({"error", "failed", "response.failed", "response.error"})


def classify(preset: str, status: int, headers: Mapping[str, str], body: bytes, now: float) -> Failure:
    """`body` is an error body, a 200 body that is no answer, or the data of a stream's error event."""
    error = read_provider_error(body)
    if amazon := headers.get("x-amzn-errortype"):
        error.codes.append(amazon.partition(":")[0])
    provider = _provider(preset, error)
    in_success = 200 <= status < 300
    if not error.structured and in_success:
        kind, meant = Class.SERVER_ERROR, 0
    elif "cloudflare_error" in error.members or (not error.structured and body.lstrip()[:1] == b"<"):
        kind, meant = _by_status(status, PAGE_STATUSES), status
    else:
        kind, meant = _judge(provider, 0 if in_success else status, error)
    if in_success:
        status = meant if meant and _by_status(meant, STATUSES) is kind else STATUS_OF[kind]
    return Failure(
        kind,
        status,
        message=": ".join(dict.fromkeys(error.messages)),
        code=_clearest_code(error),
        body=body,
        retry_after=retry_after(headers, error, now, rate_limited=kind is Class.RATE_LIMITED),
        particular=_is_particular(kind, error),
    )


def _provider(preset: str, error: ProviderError) -> str:
    """Whose vocabulary this is. A known provider is often behind a plain address, and its errors give it away."""
    if preset in PROVIDER_CODES:
        return preset
    said = " ".join(error.messages)
    if "base_resp" in error.members:
        return "minimax"
    if "errors" in error.members or {"success", "error"} <= error.members:
        return "cloudflare"
    if "RESOURCE_EXHAUSTED" in error.codes or "ai.google.dev" in said:
        return "gemini"
    if "aliyun.com" in said or "alibabacloud.com" in said:
        return "dashscope"
    numbered = "error" in error.members and any(map(_ZAI_CODE.fullmatch, error.codes))
    return "zai" if not preset and (numbered or _CODE_IN_MESSAGE["zai"].match(said)) else preset


def _judge(provider: str, status: int, error: ProviderError) -> tuple[Class, int]:
    """The class, and the HTTP status that the error stands for. `status` is 0 if HTTP gave none."""
    own, shared = _meanings(provider, error)
    stated = [int(code) for code in error.codes if _HTTP_ERROR.fullmatch(code)]
    broad_own, broad = ([meaning for meaning in found if isinstance(meaning, int)] for found in (own, shared))
    # A provider's own number knows better than its HTTP status: MiniMax sends 500 for a bad parameter.
    status = next(filter(None, (*broad_own, status, *stated, *broad)), 0)
    specific = next((meaning for meaning in own + shared if isinstance(meaning, Class)), None)
    if specific:
        return specific, status
    if "promptFeedback" in error.members and "candidates" not in error.members and error.codes:
        return Class.CONTENT_REFUSAL, status  # blocked, for a reason as vague as OTHER
    # When it names a field of the request, the rest of the message may be the caller's own words.
    blames_field = error.param not in ("", "model") and (status in REJECTIONS or status == 404)
    words = _words(error)
    for rule in RULES:
        if status in rule.not_with or provider in rule.not_at or (blames_field and rule.kind not in _ABOUT_THE_REQUEST):
            continue
        if rule.pattern.search(words):
            return rule.kind, status
    return Class.BAD_REQUEST if blames_field else _by_status(status, STATUSES), status


def _words(error: ProviderError) -> str:
    said = [_QUOTATION.sub("_", message) for message in error.messages]
    spelled = [_WORD_BREAK.sub(" ", code) for code in error.codes[:_MAX_SPELLED] if plain(code) not in CODES]
    return "\n".join(said + spelled).lower()


def _meanings(provider: str, error: ProviderError) -> tuple[list[Meaning], list[Meaning]]:
    """What its codes mean at this provider, and what the others mean anywhere."""
    codes = [plain(part) for code in error.codes for part in re.split("[#:]", code)]
    if in_message := _CODE_IN_MESSAGE.get(provider):
        codes += [code for message in error.messages for code in in_message.findall(message)]
    own = PROVIDER_CODES.get(provider, {})
    return [own[code] for code in codes if code in own], [CODES[c] for c in codes if c in CODES and c not in own]


def _by_status(status: int, table: Mapping[int, Class]) -> Class:
    return table.get(status, Class.UNKNOWN if 400 <= status < 500 else Class.SERVER_ERROR)


def _clearest_code(error: ProviderError) -> str:
    codes = [code for code in error.codes if code not in _NOT_A_CODE and not _HTTP_ERROR.fullmatch(code)]
    return next((code for code in codes if isinstance(CODES.get(plain(code)), Class)), codes[0] if codes else "")


def _is_particular(kind: Class, error: ProviderError) -> bool:
    """Whether this request alone brings it about, so that it says nothing of the key or the model."""
    said = " ".join(error.messages).lower()
    if kind is not Class.RATE_LIMITED:
        return kind is Class.MODEL_UNAVAILABLE and bool(ONLY_THIS_REQUEST.search(said))
    if sizes := _LIMIT_AND_SIZE.search(said):
        return int(sizes[2]) > int(sizes[1]) > 0
    return "request too large" in said
