# A counter's series is born with its first event, which increase() does not see. So a count over five minutes is
# written `(c unless c offset 5m) or increase(c[5m])`: all of a new series, and the growth of an old one.
# A series that was missing then because the scrape failed (`up` was 0) is not new.
groups:
  - name: gateway
    rules:
      - record: role_outcome:gateway_requests:increase5m
        expr: >
          sum by (role, outcome) (
            (gateway_requests_total unless gateway_requests_total offset 5m
              unless on (job, instance) up offset 5m == 0)
            or increase(gateway_requests_total[5m]))
      - record: provider_outcome:gateway_attempts:increase5m
        expr: >
          sum by (provider, outcome) (
            (gateway_attempts_total unless gateway_attempts_total offset 5m
              unless on (job, instance) up offset 5m == 0)
            or increase(gateway_attempts_total[5m]))
      - record: role:gateway_fallbacks:increase5m
        expr: >
          sum by (role) (
            (gateway_fallbacks_total unless gateway_fallbacks_total offset 5m
              unless on (job, instance) up offset 5m == 0)
            or increase(gateway_fallbacks_total[5m]))
      - record: role_model:gateway_drained_skips:increase5m
        expr: >
          sum by (role, model) (
            (gateway_skips_total{reason="drained"} unless gateway_skips_total offset 5m
              unless on (job, instance) up offset 5m == 0)
            or increase(gateway_skips_total{reason="drained"}[5m]))
      - record: role_model_result:gateway_contracts:increase5m
        expr: >
          sum by (role, model, result) (
            (gateway_contracts_total unless gateway_contracts_total offset 5m
              unless on (job, instance) up offset 5m == 0)
            or increase(gateway_contracts_total[5m]))
      - record: role_result:gateway_coverage:increase1h
        expr: >
          sum by (role, result) (
            (gateway_coverage_total unless gateway_coverage_total offset 1h
              unless on (job, instance) up offset 1h == 0)
            or increase(gateway_coverage_total[1h]))

      - alert: GatewayDown
        expr: up{job="gateway"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          action: Read its log. If it is running, check that Prometheus has server.metrics_key.

      - alert: GatewayChainExhausted
        expr: >
          sum by (role) (role_outcome:gateway_requests:increase5m{
            outcome=~"timeout|server_error|overloaded|rate_limited|model_unavailable|auth|billing"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "No model answered some calls to {{ $labels.role }}"
          action: See what is failing with `gateway incidents`, and add a model at another provider to the chain.

      - alert: GatewayCannotServe
        expr: >
          sum by (outcome) (role_outcome:gateway_requests:increase5m{
            outcome=~"internal_error|gateway_overloaded|policy_stale|(ledger|records|state|issuer)_unavailable"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The gateway itself refuses calls with {{ $labels.outcome }}"
          action: Read its log, and check its disk, Redis, database and identity provider. If it is overloaded, add workers.

      - alert: GatewayFallbackRateHigh
        expr: >
          (role:gateway_fallbacks:increase5m >= 5) / sum by (role) (role_outcome:gateway_requests:increase5m) > 0.1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of calls to {{ $labels.role }} fall back"
          action: Find the failing model with `gateway health`, and move it down the chain if it lasts.

      # A role with models at only one provider is left out, since whoever wrote it knows.
      - alert: GatewayFallbackCoverageLow
        expr: >
          (sum by (role) (role_result:gateway_coverage:increase1h{result!~"covered|unavailable|one_provider"}) >= 5)
            / sum by (role) (role_result:gateway_coverage:increase1h) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.role }} have no fallback at a second provider"
          action: See why its fallback cannot take them with `gateway coverage`, and add a model that can.

      - alert: GatewayModelEjected
        expr: min by (model, provider) (gateway_model_healthy) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is skipped for failing"
          action: See whether callers notice with `gateway incidents`. The model comes back by itself once a trial call succeeds.

      - alert: GatewayDrainRefusesCalls
        expr: >
          sum by (role) (role_outcome:gateway_requests:increase5m{outcome="no_eligible_model"}) > 0
            and on (role) role_model:gateway_drained_skips:increase5m > 0
        labels: {severity: critical}
        annotations:
          summary: "Calls to {{ $labels.role }} find no model while one of its models is drained"
          action: List the drains with `gateway drain`. End one with `--undo`, or give the role another model.

      - alert: GatewayDrainLeftOn
        expr: sum by (model) (increase(gateway_skips_total{reason="drained"}[1h])) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Calls have been skipping {{ $labels.model }} as drained for hours"
          action: End the drain with `gateway drain NAME --undo`, or take the model out of its roles.

      - alert: GatewayProviderKeyFailing
        expr: provider_outcome:gateway_attempts:increase5m{outcome=~"auth|billing"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.provider }} refuses a key ({{ $labels.outcome }})"
          action: Find the key with `gateway health`. Replace it, or pay the provider.

      - alert: GatewayBudgetNearCap
        expr: max by (tenant, agent, period) (gateway_budget_used_usd / (gateway_budget_limit_usd > 0)) >= 0.8
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}{{ with $labels.agent }}/{{ . }}{{ end }} has used 80% of its {{ $labels.period }} budget"
          action: See what spent it with `gateway spend`. Raise the cap or top up before calls get 402.

      - alert: GatewayContractFailures
        expr: >
          (sum by (role, model) (
            role_model_result:gateway_contracts:increase5m{result!~"passed|unchecked_schema"}) >= 3)
            / sum by (role, model) (role_model_result:gateway_contracts:increase5m) > 0.05
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} breaks over 5% of output contracts in {{ $labels.role }}"
          action: Read the failed check in a trace, and run `gateway eval` on the model. Set `escalate`, or replace it.

      - alert: GatewayCanaryWithdrawn
        expr: >
          sum by (role, model) (
            (gateway_canary_withdrawals_total unless gateway_canary_withdrawals_total offset 30m
              unless on (job, instance) up offset 30m == 0)
            or increase(gateway_canary_withdrawals_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: "The canary {{ $labels.model }} was withdrawn from {{ $labels.role }}"
          action: Its calls are back on the chain. Read the evidence in /ui, then remove or reinstate it.

      - alert: GatewayLedgerLagging
        expr: gateway_ledger_lag_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Spend on {{ $labels.instance }} is not reaching the database"
          action: Check the database. Keep the node's data directory, whose journal holds the spend meanwhile.

      - alert: GatewayPolicyStale
        expr: gateway_policy_age_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot refresh its policy, so a revoked key may still work there"
          action: Read its log, and check its way to the database. If other nodes are sound, take it out of service.

      - alert: GatewayAgentKeyExpiring
        expr: max by (tenant, agent) (gateway_agent_keys_expiring > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.agent }} calls with a key that expires within a week"
          action: Find it with `gateway keys list`. Rotate it if nobody has, and move its callers to the new key.

      - alert: GatewayCatalogueOld
        expr: max(gateway_catalogue_age_seconds) > 90 * 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The models' prices are {{ $value | humanizeDuration }} old"
          action: See what has changed with `gateway catalogue update --dry-run`, and then apply it.

      - alert: GatewayUsageUnpriced
        expr: >
          sum by (model) (
            (gateway_inexact_attempts_total{basis="partial"} unless gateway_inexact_attempts_total offset 1h
              unless on (job, instance) up offset 1h == 0)
            or increase(gateway_inexact_attempts_total{basis="partial"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} used something that has no price, so the ledger is below the invoice"
          action: Find the item with `gateway trace`, and price it in the provider's `fees` or the model's `price`.

      - alert: GatewayLogsDropped
        expr: increase(gateway_logs_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping log lines"
          action: Check whatever reads its standard output. Calls, traces and the ledger are not affected.

      - alert: GatewayTracesDropped
        expr: increase(gateway_traces_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping traces"
          action: Free space in the data directory, and check the database. The ledger is not affected.

      # `full` is left out: a store at its size loses its oldest calls by design.
      - alert: GatewayCapturesDropped
        expr: >
          sum by (reason) (
            (gateway_captures_dropped_total{reason!="full"} unless gateway_captures_dropped_total offset 5m
              unless on (job, instance) up offset 5m == 0)
            or increase(gateway_captures_dropped_total{reason!="full"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some calls are not captured ({{ $labels.reason }})"
          action: For `pressure`, check the database or raise store.sizes.waiting_captures. A call over 32 MiB is never kept.

      - alert: GatewayGuardUnavailable
        expr: >
          sum by (guard) (
            (gateway_guard_actions_total{action="unavailable"} unless gateway_guard_actions_total offset 5m
              unless on (job, instance) up offset 5m == 0)
            or increase(gateway_guard_actions_total{action="unavailable"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The guard {{ $labels.guard }} gives no verdict, so its calls are refused or go unchecked"
          action: Read the cause in the log, and check the service or the function that the guard asks.

      - alert: GatewaySettingsRefused
        expr: >
          sum by (instance) (
            (gateway_settings_reloads_total{result="refused"} unless gateway_settings_reloads_total offset 30m
              unless on (job, instance) up offset 30m == 0)
            or increase(gateway_settings_reloads_total{result="refused"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its settings file, and kept the last good one"
          action: Find the mistake with `gateway check`, and fix it before a restart, which would fail.
