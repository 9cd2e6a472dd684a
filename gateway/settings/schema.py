"""Every setting, with its type and meaning. The reader, the JSON Schema and the reference page all come from here."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct, field

from gateway.apis import PROVIDER_APIS
from gateway.apis.hints import HINTS
from gateway.core.model import Capability
from gateway.core.profile import Effort, ThinkingType, ToolsOnChat, When

if TYPE_CHECKING:
    ApiName = str
    Hint = str
else:
    ApiName = Literal[PROVIDER_APIS]
    Hint = Literal[tuple(sorted({*HINTS, "store"}))]

Duration = Annotated[float, Meta(ge=0, extra={"unit": "duration"})]
Limit = Annotated[float, Meta(gt=0, extra={"unit": "duration"})]
Percent = Annotated[float, Meta(ge=0, le=100, extra={"unit": "percent"})]
Usd = Annotated[float, Meta(ge=0, le=1e9, extra={"unit": "usd"})]
Count = Annotated[int, Meta(ge=1)]
Secret = Annotated[str, Meta(extra={"unit": "secret"})]
Flag = bool | None
Amount = Annotated[int, Meta(ge=0)] | None
LimitField = Literal["max_tokens", "max_completion_tokens"]
FallbackClass = Literal[
    "auth", "billing", "context_overflow", "timeout", "server_error", "overloaded", "rate_limited", "model_unavailable"
]


def doc(text: str) -> Meta:
    """A setting's meaning, for the reference page and for editors."""
    return Meta(description=text)


class Section(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class ServerSettings(Section):
    host: Annotated[str, doc("Address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535), doc("Port to listen on.")] = 4000
    data_dir: Annotated[str, doc("Holds the journal, the SQLite records and the generated admin key.")] = "./data"
    workers: Annotated[Count, doc("Processes. More than one needs `store.redis`.")] = 1
    open: Annotated[bool, doc("Serve without keys again after the last agent key is removed.")] = False
    metrics_key: Annotated[Secret | None, doc("A key that reads `/metrics` and nothing else.")] = None
    max_in_flight: Annotated[Count, doc("Calls in one process past which it answers 503.")] = 10_000
    grace: Annotated[Duration, doc("How long calls may finish after `SIGTERM`.")] = 60.0
    caller_timeout: Annotated[Limit, doc("How long a caller may take to send, or may leave a reply unread.")] = 30.0
    idle_connection: Annotated[Limit, doc("How long a connection may stay without a whole request on it.")] = 75.0


class StoreSettings(Section):
    redis: Annotated[Secret | None, doc("URL of the Redis that workers and nodes share.")] = None
    postgres: Annotated[Secret | None, doc("URL of the PostgreSQL that takes the place of SQLite.")] = None
    trace_retention: Annotated[Limit, doc("How long traces are kept. Spend is kept for good.")] = 30 * 86400.0


class AdminSettings(Section):
    key: Annotated[Secret, doc("The admin's Bearer key.")]
    tenant: Annotated[str | None, doc("Confines the admin to this tenant.")] = None


class HealthSettings(Section):
    slow: Annotated[Limit, doc("Median time to first content past which a model is skipped.")] = 45.0
    min_cooldown: Annotated[Limit, doc("Shortest wait before a skipped model gets a trial call.")] = 5.0
    max_cooldown: Annotated[Limit, doc("Longest wait before a skipped model gets a trial call.")] = 600.0


class ModelHealthSettings(Section):
    slow: Annotated[Limit | None, doc("Overrides `health.slow` for this model.")] = None


class TimeoutSettings(Section):
    connect: Annotated[Limit | None, doc("To open a connection. 5s.")] = None
    first_token: Annotated[Limit | None, doc("Until a stream's first real content. 60s.")] = None
    idle: Annotated[Limit | None, doc("Between a stream's real events. 120s.")] = None
    reply: Annotated[Limit | None, doc("For an unstreamed attempt. 120s.")] = None
    total: Annotated[Limit | None, doc("For the whole call. 10m.")] = None


class ToolIdSettings(Section):
    valid: Annotated[str, doc("A regular expression for the ids that it accepts.")]
    prefix: Annotated[str, doc("Any other id becomes this, and then digits of its hash.")] = "call_"
    digits: Annotated[int, Meta(ge=6, le=64), doc("How many digits.")] = 24


class ProfileSettings(Section):
    """What a model refuses. A field that is left out keeps what the preset and the catalogue say."""

    like: Annotated[str | None, doc("The id of a model whose rules it shares, for a deployment or an alias.")] = None
    refused: Annotated[list[Hint] | None, doc("Hints to leave out, besides those that its preset names.")] = None
    renamed: Annotated[dict[str, str] | None, doc("Fields of a chat request, and its own names for them.")] = None
    output_limit: Annotated[LimitField | None, doc("The name under which it takes a chat call's limit.")] = None
    output_shares_window: Annotated[Flag, doc("The input and the output limit must fit `context` together.")] = None
    ignores_hints: Annotated[Flag, doc("It is a router that fits sampling and effort to the model itself.")] = None
    cache_key: Annotated[Flag, doc("A call that is translated to chat may carry `prompt_cache_key`.")] = None
    stream_usage: Annotated[Flag, doc("It takes `stream_options.include_usage` on chat.")] = None
    stores_state: Annotated[Flag, doc("It resolves `previous_response_id`. For a provider only.")] = None
    inline_media: Annotated[Flag, doc("It takes images and files only as data, and not by URL.")] = None

    efforts: Annotated[list[Effort] | None, doc("Its levels of effort. With `[]`, it is sent none.")] = None
    efforts_off_chat: Annotated[list[Effort] | None, doc("Those of them that it does not take on chat.")] = None
    reasons_by_default: Annotated[Flag, doc("It reasons when a request does not say.")] = None
    thinking_types: Annotated[list[ThinkingType] | None, doc("What `thinking.type` may be.")] = None
    effort_on_messages: Annotated[Flag, doc("It takes `output_config.effort`.")] = None
    strict_thinking: Annotated[Flag, doc("Like Claude, it takes no thinking budget before a forced call.")] = None
    top_efforts_need_thinking: Annotated[Flag, doc("It refuses `xhigh` and `max` with thinking off.")] = None

    sampling: Annotated[When | None, doc("When it takes `temperature`, `top_p`, `top_k` and penalties.")] = None
    max_temperature: Annotated[Annotated[float, Meta(ge=0, le=2)] | None, doc("Its highest `temperature`.")] = None
    temperature_with_top_p: Annotated[Flag, doc("It takes the two together.")] = None

    tools_on_chat: Annotated[ToolsOnChat | None, doc("When it takes tools on chat, and not only on Responses.")] = None
    required_tool: Annotated[When | None, doc("When it can be made to call some tool.")] = None
    named_tool: Annotated[When | None, doc("When it can be made to call a tool by name.")] = None
    prefill: Annotated[Flag, doc("It takes a request that ends in an assistant's turn.")] = None
    max_stops: Annotated[Amount, doc("How many stop sequences it takes, which may be 0.")] = None
    blank_stops: Annotated[Flag, doc("It takes a stop sequence of white space alone.")] = None
    native_schema: Annotated[Flag, doc("It takes `output_config.format`. Else a schema goes as a tool.")] = None

    developer_role: Annotated[Flag, doc("It takes the role `developer`.")] = None
    system_role: Annotated[Flag, doc("It takes system turns at all.")] = None
    several_system: Annotated[Flag, doc("It takes several system turns at the start.")] = None
    later_system: Annotated[Flag, doc("It takes a system turn in mid-history, on chat and Responses.")] = None
    system_turns: Annotated[Flag, doc("It takes a system turn inside `messages`, on Messages.")] = None
    turn_effort: Annotated[Flag, doc("It takes `output_config` in such a turn.")] = None
    needs_user: Annotated[Flag, doc("Some turn must be the user's.")] = None
    user_first: Annotated[Flag, doc("The first turn after the system's must be the user's.")] = None
    alternating: Annotated[Flag, doc("Neighbouring turns may not share a role.")] = None
    paired_calls: Annotated[Flag, doc("Every tool call needs its result, and every result its call.")] = None
    interleaved_calls: Annotated[Flag, doc("On Responses, it takes items between a call and its result.")] = None
    parallel_calls_in_history: Annotated[Flag, doc("It takes several tool calls in one chat message.")] = None
    answer_after_results: Annotated[Flag, doc("The user may not speak straight after a tool's result.")] = None
    tool_history_alone: Annotated[Flag, doc("It takes earlier tool calls from a request with no tools.")] = None
    unique_tool_ids: Annotated[Flag, doc("No two tool calls may share an id.")] = None
    empty_blocks: Annotated[Flag, doc("It takes blank text and empty assistant messages.")] = None
    empty_tool_calls: Annotated[Flag, doc("It takes `tool_calls: []`.")] = None
    empty_arguments: Annotated[Flag, doc("It takes a call whose `arguments` are an empty string.")] = None
    prefill_prefix: Annotated[Flag, doc("On chat, it takes a prefill only with `prefix: true`.")] = None
    wants_reasoning: Annotated[Flag, doc("A tool call must come back with reasoning.")] = None
    empty_reasoning: Annotated[Flag, doc("An empty `reasoning_content` counts as reasoning.")] = None
    signed_thinking: Annotated[Flag, doc("It takes thinking blocks only with a signature.")] = None
    thought_signatures: Annotated[Flag, doc("Its tool calls carry Gemini's signatures.")] = None
    unsigned_calls: Annotated[Flag, doc("It takes a tool call back without such a signature.")] = None
    idle_tool_fields: Annotated[Flag, doc("It takes `tools: []`, and `tool_choice` with no tools.")] = None
    typed_tools: Annotated[Flag, doc("A function tool must say `type: function`.")] = None
    typed_parameters: Annotated[Flag, doc("A tool's parameters must say `type: object`.")] = None
    root_unions: Annotated[Flag, doc("It takes `oneOf`, `anyOf` or `allOf` at the top of a tool's parameters.")] = None
    array_items: Annotated[Flag, doc("Every array in a tool's parameters must have `items`.")] = None
    schema_constraints: Annotated[Flag, doc("It takes `minimum` and the like in a schema that it enforces.")] = None
    strict_is_closed: Annotated[Flag, doc("A `strict` schema must close every object and require every property.")] = (
        None
    )
    cache_marks: Annotated[Flag, doc("On Messages, it caches only what `cache_control` marks.")] = None
    cache_marks_in_chat: Annotated[Flag, doc("The same on chat.")] = None
    others_cache_marks: Annotated[Flag, doc("On chat, it accepts the `cache_control` meant for Claude.")] = None
    billing_line: Annotated[Flag, doc("It caches in spite of the line that opens Claude Code's system prompt.")] = None
    tool_names: Annotated[str | None, doc("A regular expression for the tool names that it accepts.")] = None
    tool_ids: Annotated[ToolIdSettings | None, doc("The tool-call ids that it accepts.")] = None
    responses_tool_ids: Annotated[ToolIdSettings | None, doc("Those on Responses, where they differ.")] = None
    refused_in_history: Annotated[list[str] | None, doc("Fields to take out of a chat assistant message.")] = None
    item_id_prefixes: Annotated[dict[str, str] | None, doc("By type of Responses item: how its ids start.")] = None


class ProviderSettings(Section):
    type: Annotated[str, doc("A preset or a litellm provider. Without it, a plain OpenAI-compatible server.")] = ""
    base_url: Annotated[str | None, doc("API paths are appended to it as it is.")] = None
    apis: Annotated[list[ApiName] | None, doc("The APIs that it speaks natively.")] = None
    keys: Annotated[list[Secret], doc("Tried in order.")] = []
    headers: Annotated[dict[str, Secret], doc("Sent with every call, such as `cf-aig-authorization`.")] = {}
    resource: Annotated[str | None, doc("The Azure resource.")] = None
    account: Annotated[str | None, doc("The Cloudflare account.")] = None
    options: Annotated[dict[str, str], doc("For clouds and for litellm, such as `aws_region_name`.")] = {}
    proxy: Annotated[Secret | None, doc("URL of an HTTP proxy. Without it, `HTTPS_PROXY` and `NO_PROXY` apply.")] = None
    region: Annotated[str | None, doc("Where it runs, for `regions` constraints.")] = None
    trains_on_data: Annotated[bool | None, doc("Must be false to meet `no_training`.")] = None
    profile: Annotated[ProfileSettings | None, doc("What its models refuse, over the preset's rules.")] = None
    enabled: Annotated[bool, doc("False switches all its models off.")] = True


class PriceSettings(Section):
    input: Annotated[Usd, doc("USD per million input tokens.")]
    output: Annotated[Usd | None, doc("USD per million output tokens. A model without it does not chat.")] = None
    cached_input: Annotated[Usd | None, doc("For tokens read from the cache. As `input`.")] = None
    cache_write: Annotated[Usd | None, doc("For tokens written to the cache. As `input`.")] = None
    cache_write_1h: Annotated[Usd | None, doc("For tokens cached for an hour. As `cache_write`.")] = None
    reasoning: Annotated[Usd | None, doc("For reasoning tokens. As `output`.")] = None


class ModelSettings(Section):
    provider: Annotated[str, doc("One of `providers`.")]
    id: Annotated[str | None, doc("The provider's name for it, if that is not yours.")] = None
    capabilities: Annotated[list[Capability] | None, doc("Replaces the catalogue's.")] = None
    context: Annotated[Count | None, doc("Input tokens that fit.")] = None
    max_output: Annotated[Count | None, doc("Output tokens it can give.")] = None
    price: Annotated[PriceSettings | None, doc("Replaces the catalogue's.")] = None
    apis: Annotated[list[ApiName] | None, doc("Those of its provider's APIs that it answers on.")] = None
    profile: Annotated[ProfileSettings | None, doc("What it refuses, over its provider's rules.")] = None
    equivalent: Annotated[list[str], doc("Models that may stand in for it in a `writes` role.")] = []
    timeouts: Annotated[TimeoutSettings | None, doc("Override the role's.")] = None
    health: Annotated[ModelHealthSettings | None, doc("Overrides `health`.")] = None
    enabled: Annotated[bool, doc("False switches it off.")] = True


class PoolSettings(Section):
    pool: Annotated[dict[str, Annotated[float, Meta(ge=0, le=1e9)]], doc("Models and their weights.")]


class AutoSettings(Section):
    models: Annotated[list[str], doc("The candidates.")]
    objective: Annotated[Literal["quality", "speed", "tokens", "cost", "balanced"], doc("What best means.")] = "quality"
    explore: Annotated[
        float, Meta(ge=0, le=50, extra={"unit": "percent"}), doc("Percent of conversations spent on measuring.")
    ] = 20.0


class CanarySettings(Section):
    model: Annotated[str, doc("The model on trial.")]
    percent: Annotated[Percent, doc("Its share of conversations.")]


class ConstraintSettings(Section):
    """These add up over all layers; a narrow layer cannot loosen a wide one."""

    requires: Annotated[list[Capability] | None, doc("Capabilities that a model must have.")] = None
    min_context: Annotated[Count | None, doc("The smallest window allowed.")] = None
    regions: Annotated[list[str] | None, doc("The provider regions allowed.")] = None
    allow_models: Annotated[list[str] | None, doc("The only models allowed.")] = None
    no_training: Annotated[bool | None, doc("Only providers with `trains_on_data: false`.")] = None


class RoleSettings(ConstraintSettings):
    chain: Annotated[list[str | PoolSettings] | None, doc("Models or pools, tried in order.")] = None
    fixed: Annotated[str | None, doc("This model or an error.")] = None
    auto: Annotated[AutoSettings | None, doc("Models ordered by measured results.")] = None
    inherits: Annotated[str | None, doc("A role whose models come ahead of `chain`.")] = None
    canary: Annotated[CanarySettings | None, doc("A model that takes a share of conversations.")] = None
    widen: Annotated[bool | None, doc("Whether wider layers' models may serve: all, none, or unset for some.")] = None
    writes: Annotated[bool | None, doc("Its tool calls change things, so only equivalent models stand in.")] = None
    degrade: Annotated[Literal["read_only"] | None, doc("Lets other models answer a `writes` role.")] = None
    read_tools: Annotated[list[str] | None, doc("The tools still offered under `degrade`.")] = None
    core_tools: Annotated[list[str] | None, doc("Tools that do not turn a `chat` call into a `tool` call.")] = None
    effort: Annotated[Effort | None, doc("Reasoning effort for calls that name none.")] = None
    retries: Annotated[Annotated[int, Meta(ge=0, le=10)] | None, doc("Further tries on the same model. 1.")] = None
    fallback_on: Annotated[
        list[FallbackClass] | None, doc("Also fall back on `auth`, `billing` or `context_overflow`.")
    ] = None
    timeouts: Annotated[TimeoutSettings | None, doc("The five time limits.")] = None
    keepalive: Annotated[Limit | None, doc("How long a stream is held before keep-alives start. 30s.")] = None
    stream: Annotated[Literal["live", "buffered"] | None, doc("`buffered` holds a stream to its end.")] = None
    hedge_after: Annotated[Limit | None, doc("Start the next model too, after this long without content.")] = None
    economy: Annotated[bool | None, doc("Go cheapest first when the budget is tight.")] = None
    prompt_cache: Annotated[
        Literal["auto", "off"] | None, doc("`auto`, the default, adds cache marks to translated calls that need them.")
    ] = None
    keep_items: Annotated[bool | None, doc("Keep output items so that `item_reference` survives. True.")] = None
    contract: Annotated[Literal["observe", "enforce"] | None, doc("What a broken output contract does.")] = None
    escalate: Annotated[bool | None, doc("Re-run a broken contract once on the `escalation` role.")] = None
    claim_check: Annotated[bool | None, doc("Fail a reply that claims an action but called no tool.")] = None
    measured: Annotated[bool | None, doc("False keeps its calls out of measured quality.")] = None
    settle_after: Annotated[Duration | None, doc("How long an outcome may be revised. 14d.")] = None
    min_score: Annotated[Annotated[float, Meta(ge=0, le=1)] | None, doc("The lowest score that passes. 0.5.")] = None


class BudgetSettings(Section):
    daily_usd: Annotated[Usd | None, doc("Cap for each UTC day.")] = None
    monthly_usd: Annotated[Usd | None, doc("Cap for each UTC month.")] = None
    credit_usd: Annotated[Usd | None, doc("Prepaid credit, before top-ups.")] = None
    hard: Annotated[bool, doc("False makes the daily and monthly caps advisory.")] = True


class LimitSettings(Section):
    rpm: Annotated[Count | None, doc("Requests a minute.")] = None
    tpm: Annotated[Count | None, doc("Tokens a minute.")] = None
    concurrency: Annotated[Count | None, doc("Calls at once.")] = None


class LayerSettings(ConstraintSettings):
    roles: Annotated[dict[str, RoleSettings], doc("Roles that this layer sets.")] = {}


class AccountSettings(LayerSettings):
    budget: Annotated[BudgetSettings | None, doc("What it may spend.")] = None
    limits: Annotated[LimitSettings | None, doc("How fast it may call.")] = None


class AgentSettings(AccountSettings):
    key: Annotated[Secret | None, doc("The key that it calls with.")] = None
    can_pin: Annotated[bool, doc("May name a model in place of a role.")] = False


class OwnProviderSettings(Section):
    keys: Annotated[list[Secret], doc("Used for this tenant alone, in place of the platform's.")]


class TenantSettings(AccountSettings):
    providers: Annotated[dict[str, OwnProviderSettings], doc("The tenant's own provider keys.")] = {}
    stages: Annotated[dict[str, LayerSettings], doc("Layers chosen by `X-Gateway-Stage`.")] = {}
    agents: Annotated[dict[str, AgentSettings], doc("The tenant's callers.")] = {}
    review: Annotated[bool, doc("Changes to this tenant's policy need a second admin.")] = False
    require_eval: Annotated[bool, doc("Each model new to this tenant's policy needs a passing eval.")] = False


class Settings(Section):
    server: ServerSettings = field(default_factory=ServerSettings)
    store: StoreSettings = field(default_factory=StoreSettings)
    health: HealthSettings = field(default_factory=HealthSettings)
    admins: Annotated[dict[str, AdminSettings], doc("With none, one key is made in the data directory.")] = {}
    providers: dict[str, ProviderSettings] = {}
    models: dict[str, ModelSettings] = {}
    defaults: Annotated[RoleSettings, doc("Role settings for every role.")] = field(default_factory=RoleSettings)
    roles: dict[str, RoleSettings] = {}
    request_classes: Annotated[dict[str, str], doc("Claude Code's request classes, and the role for each.")] = {}
    tenants: dict[str, TenantSettings] = {}
    review: Annotated[bool, doc("Every change of policy needs a second admin.")] = False
    require_eval: Annotated[bool, doc("Each model new to a policy needs a passing eval.")] = False
