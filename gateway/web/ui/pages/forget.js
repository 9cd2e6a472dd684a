// Forgetting a user, a conversation, or all that a tenant's calls have said.

import { request } from "../api.js";
import { dialog } from "../dialog.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { button, field, input, select } from "../parts.js";
import { forgetPlaces } from "../place.js";

const PATIENCE_MS = 600_000; // it goes through every record
const LABELS = { user: "User", conversation: "Conversation" };

/** `kind` is "user" or "conversation". `name` and `tenant` fill the form in, and `me` is the admin. */
export function forgetButton(kind, { me, name, tenant }, text = `Forget a ${kind}`) {
  return !me.read_only && button(text, () => ask(kind, name, me.tenant ?? tenant, me));
}

function ask(kind, name, tenant, me) {
  const scopes = [...(tenant ? [tenant] : []), ...(me.tenant ? [] : [["", "Every tenant"]])];
  dialog(
    { title: `Forget a ${kind}`, confirm: "Continue", work: (values) => confirm(kind, values) },
    field(LABELS[kind], input(kind, name, { required: true, spellcheck: "false" }), "Exactly as the calls name it."),
    field("In", select("tenant", scopes, tenant)),
    field("Reason", input("reason", ""), "For the audit trail, which does not keep the name."),
  );
}

function confirm(kind, { [kind]: name, tenant, reason }) {
  const work = async () => {
    const erased = await forget({ [kind]: name, tenant: tenant || undefined, reason });
    if (!Object.values(erased).some(Boolean)) throw new Error(`No record names that ${kind}. Check the spelling.`);
    return outcomeOf(erased);
  };
  dialog(
    { title: "This cannot be undone", confirm: `Forget the ${kind}`, danger: true, work },
    h(
      "p",
      `The ${kind} `,
      h("strong", name),
      ` will be forgotten in ${tenant ? `the tenant ${tenant}` : "every tenant"}.`,
    ),
    h(
      "p",
      "Captured content and cached replies are deleted, and the name is erased from traces. ",
      "Costs and budgets stay as they are.",
    ),
  );
}

export const forgetTenantButton = (tenant) => button("Forget its content", () => confirmTenant(tenant));

function confirmTenant(tenant) {
  const work = async ({ typed, reason }) => {
    if (typed.trim() !== tenant) throw new Error(`Type ${tenant} to confirm.`);
    return outcomeOf(await forget({ tenant, reason }));
  };
  const title = `Forget the content of ${tenant}`;
  dialog(
    { title, note: "This cannot be undone.", confirm: "Forget it", danger: true, work },
    h(
      "p",
      "Its captured content and cached replies are deleted, and its users' and conversations' names are erased. ",
      "Its spend can then no longer be told by user. Its totals, settings and keys stay as they are.",
    ),
    field("The tenant's name, to confirm", input("typed", "", { spellcheck: "false" })),
    field("Reason", input("reason", ""), "For the audit trail."),
  );
}

async function forget(body) {
  const reply = await request("POST", "/forget", body, { signal: AbortSignal.timeout(PATIENCE_MS) });
  forgetPlaces(); // or Back would show what has been erased
  return reply.json();
}

const outcomeOf = ({ traces, captures, digest_key_missing }) =>
  `Forgotten in ${plural(traces, "trace")}. The content of ${plural(captures, "call")} was deleted.` +
  (digest_key_missing ? " Names that were masked with an earlier digest.key, which is missing, could not be found." : "");
