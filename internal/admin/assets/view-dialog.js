// The dialog of a change, and the results of submitted changes.

import { requestFocus } from "./actions.js";
import { closeDialog, dismissChange, hasConcurrentChange, isSaving, isTokenRequired, resetWeight, submitDialog, updateFields } from "./changes.js";
import { renderButton, renderForm, renderMuted, renderTextInput, renderTokenField } from "./components.js";
import { formatInteger } from "./format.js";
import { createBlankShare, forms } from "./forms.js";
import { getCurrentResponse } from "./queries.js";
import { getOverview } from "./selectors.js";
import { mergeState } from "./store.js";
import { h } from "./vdom.js";

const policyDescriptions = {
  "least-loaded": "By reported load, latency and errors. The default.",
  "least-connections": "By each client's requests in flight.",
  "round-robin": "In rotation, by weight.",
  random: "At random, by weight.",
  hash: "Requests with the same key go to the same instance.",
};

const dialogViews = {
  drain: { confirmLabel: "Drain", renderFields: () => h("p", {}, "Every client and gateway stops sending it new requests. Requests in flight continue.") },
  undrain: { confirmLabel: "Undrain", renderFields: () => h("p", {}, "Every client and gateway resumes sending it requests.") },
  weight: { confirmLabel: "Set weight", renderFields: renderWeightFields },
  policy: { confirmLabel: "Set policy", renderFields: renderPolicyFields },
  split: { confirmLabel: "Set split", renderFields: renderSplitFields },
};

const changeOutcomes = {
  saving: { severity: "info", text: "saving…" },
  stored: { severity: "ok", text: "stored." },
  unmodified: { severity: "neutral", text: "unchanged. Nothing was stored." },
  rejected: { severity: "error", text: "not stored." },
  unknown: { severity: "error", text: "outcome unknown." },
};

export function renderDialog(state) {
  const { dialog } = state;
  const { confirmLabel, renderFields } = dialogViews[dialog.kind];
  const saving = isSaving(state);
  const needsToken = isTokenRequired(state);
  const handleClose = () => closeDialog(dialog.id);
  // Controls stay enabled while saving, because a disabled one loses the focus. The actions ignore them.
  return h("dialog", { key: dialog.id, tabindex: -1, "aria-labelledby": "dialog-title", oncancel: handleClose, onclose: handleClose },
    renderForm(submitDialog, { "aria-busy": saving },
      h("h2", { id: "dialog-title" }, forms[dialog.kind].describeChange(dialog)),
      h("div", { class: "fields" }, renderFields(dialog)),
      needsToken && renderTokenField(dialog.token, (token) => mergeState("dialog", { token, error: "" }), { "data-autofocus": !dialog.fields }),
      h("ul", { id: "dialog-warnings", "aria-live": "polite" }, listWarnings(state).map((warning) => h("li", { class: "notice warning" }, warning))),
      h("p", { id: "dialog-error", class: "form-error", role: "alert" }, dialog.error),
      saving && h("p", { class: "muted" }, "Closing this dialog does not cancel the change."),
      h("footer", { key: "footer" },
        dialog.kind === "weight" && dialog.instance.overridden &&
          renderButton("reset-weight", `Reset to ${formatInteger(dialog.instance.registeredWeight)}`, resetWeight, { "aria-disabled": saving }),
        renderButton("cancel", saving ? "Close" : "Cancel", handleClose),
        h("button", { id: "confirm", class: "primary", "aria-disabled": saving }, saving ? "Saving…" : confirmLabel))));
}

function listWarnings(state) {
  const warnings = (getCurrentResponse(state, "preview")?.data?.warnings ?? []).map((warning) => `After this change, ${warning}.`);
  if (!getOverview(state).writable) {
    warnings.push("This gateway has no admin token, so it refuses changes. Start it with --admin-token-file FILE or USHER_ADMIN_TOKEN.");
  }
  if (hasConcurrentChange(state) && !isSaving(state)) {
    warnings.push("The stored value changed while this dialog was open. A change here overwrites it.");
  }
  return warnings;
}

function renderWeightFields({ fields, instance }) {
  return h("label", {},
    "Weight",
    renderTextInput("weight", fields.weight, (weight) => updateFields({ weight }), { inputmode: "numeric", "data-autofocus": true }),
    renderMuted(`Its relative capacity, for every client and gateway. It registered with ${formatInteger(instance.registeredWeight)}.`,
      instance.drained && " It is drained, so the weight applies once it is undrained."));
}

function renderPolicyFields({ fields, initialFields }) {
  const renderOption = ([policy, description]) => h("label", { class: "radio" },
    h("input", { type: "radio", name: "policy", value: policy, checked: fields.policy === policy, "data-autofocus": initialFields.policy === policy, onchange: () => updateFields({ policy }) }),
    h("b", {}, policy),
    renderMuted(description));
  return [
    h("div", { class: "fields", role: "radiogroup", "aria-label": "Policy" }, Object.entries(policyDescriptions).map(renderOption)),
    fields.policy === "hash" && h("div", { class: "hash-fields" },
      h("label", {}, "Key", h("select", { id: "hash-source", value: fields.hashSource, onchange: (event) => updateFields({ hashSource: event.target.value }) },
        h("option", {}, "header"), h("option", {}, "cookie"))),
      h("label", {}, "Name", renderTextInput("hash-key", fields.hashKey, (hashKey) => updateFields({ hashKey }))),
      h("label", {}, "Load factor", renderTextInput("hash-load-factor", fields.hashLoadFactor, (hashLoadFactor) => updateFields({ hashLoadFactor }), { placeholder: "unbounded" }))),
  ];
}

function renderSplitFields({ fields: { shares } }) {
  const addShare = () => {
    updateFields({ shares: [...shares, createBlankShare()] });
    requestFocus(`share-labels-${shares.length}`);
  };
  const removeShare = (index) => {
    updateFields({ shares: shares.toSpliced(index, 1) });
    requestFocus("add-share");
  };
  const renderShare = (share, index) => {
    const updateShare = (update) => updateFields({ shares: shares.with(index, { ...share, ...update }) });
    return h("div", { class: "share" },
      renderTextInput(`share-labels-${index}`, share.labels, (labels) => updateShare({ labels }), { placeholder: "version=v2", "aria-label": `Labels of share ${index + 1}`, "data-autofocus": index === 0 }),
      renderTextInput(`share-percent-${index}`, share.percent, (percent) => updateShare({ percent }), { placeholder: "%", "aria-label": `Percentage of share ${index + 1}` }),
      renderButton(`remove-share-${index}`, "Remove", () => removeShare(index), { "aria-label": `Remove share ${index + 1}` }));
  };
  return [
    h("p", {}, "Each share is a percentage of the requests, for the instances that have its labels. The remainder goes to the instances that match no share."),
    shares.map(renderShare),
    renderButton("add-share", "Add a share", addShare),
  ];
}

// renderChanges leaves out the change of the open dialog, which shows its own result.
export function renderChanges(state) {
  const changes = state.changes.filter((change) => change.id !== state.dialog?.id);
  return h("ul", { id: "results", tabindex: -1, "aria-live": "polite", "aria-label": "Results of changes" }, changes.map((change) => {
    const outcome = changeOutcomes[change.status];
    const severity = change.status === "stored" && change.messages.length > 0 ? "warning" : outcome.severity;
    return h("li", { key: change.id, class: "notice " + severity },
      h("div", {}, `${change.label}: `, h("b", {}, outcome.text), change.messages.map((message) => h("p", {}, message))),
      change.status !== "saving" && h("button", { type: "button", onclick: () => dismissChange(change.id) }, "Dismiss"));
  }));
}
