// The life cycle of every dialog, and of the change that it submits.
//
// A change has the id of its dialog, and its result affects no other dialog. Its status is
// "saving", "stored", "unmodified", "rejected" (not stored) or "unknown" (it may have been stored).

import { refreshQueries, requestFocus, storeToken, validateToken } from "./actions.js";
import { fetchJSON } from "./api.js";
import { buildChangeRequest, forms, parseForm } from "./forms.js";
import { getOverview, getServiceDetails } from "./selectors.js";
import { getState, mergeState, setState } from "./store.js";

const maxFinishedChanges = 4;
const successDisplayMs = 10_000;

let nextDialogId = 1;

// openDialog opens the form of kind for the selected service. The element openerId gets the focus when it closes.
export function openDialog(kind, openerId, instance) {
  const { summary, settings } = getServiceDetails(getState());
  const fields = forms[kind].readFields?.(settings, instance);
  setState({ dialog: { id: nextDialogId++, kind, openerId, instance, serviceName: summary.name, fields, initialFields: fields, token: "", error: "" } });
}

export function closeDialog(dialogId) {
  const { dialog } = getState();
  if (dialog?.id !== dialogId) return;
  setState({ dialog: null });
  requestFocus(dialog.openerId, "service");
}

export function updateFields(update) {
  mergeState("dialog", { fields: { ...getState().dialog.fields, ...update }, error: "" });
}

export function isSaving(state) {
  return state.changes.some((change) => change.id === state.dialog?.id && change.status === "saving");
}

export function isTokenRequired(state) {
  return getOverview(state).writable && !state.token;
}

// hasConcurrentChange reports whether the stored values differ from those that the open dialog started with.
export function hasConcurrentChange(state) {
  const { kind, instance, initialFields } = state.dialog;
  const details = getServiceDetails(state);
  return Boolean(details) && JSON.stringify(forms[kind].readFields?.(details.settings, instance)) !== JSON.stringify(initialFields);
}

export function submitDialog() {
  const state = getState();
  const { dialog } = state;
  if (isSaving(state)) return;
  // Re-entering the initial values is a change if they may differ from the stored ones.
  const hasUnknownOutcome = state.changes.some((change) => change.id === dialog.id && change.status === "unknown");
  const isForced = dialog.fields !== dialog.initialFields && (hasUnknownOutcome || hasConcurrentChange(state));
  const { request, error } = parseForm(isForced ? { ...dialog, initialFields: undefined } : dialog);
  if (error) {
    showDialogError(error.message, error.fieldId);
  } else if (request) {
    saveChange(request);
  } else {
    recordChange(dialog, "unmodified");
    closeDialog(dialog.id);
  }
}

export function resetWeight() {
  const state = getState();
  if (!isSaving(state)) saveChange(buildChangeRequest(state.dialog, { address: state.dialog.instance.address }));
}

export function dismissChange(changeId) {
  setState({ changes: getState().changes.filter((change) => change.id !== changeId) });
}

function showDialogError(message, fieldId) {
  mergeState("dialog", { error: message });
  if (fieldId) requestFocus(fieldId);
}

async function saveChange(request) {
  const state = getState();
  const { dialog } = state;
  const token = state.token || dialog.token.trim();
  const tokenError = isTokenRequired(state) && validateToken(token);
  if (tokenError) {
    showDialogError(tokenError, "token");
    return;
  }
  showDialogError("");
  recordChange(dialog, "saving");
  try {
    const { warnings } = await fetchJSON(request, token);
    storeToken(token);
    recordChange(dialog, "stored", warnings);
    closeDialog(dialog.id);
  } catch (error) {
    handleSaveError(dialog, token, error);
  }
  refreshQueries();
}

function handleSaveError(dialog, token, error) {
  // The gateway responds with 4xx or 503 only if it has stored nothing.
  const isRejected = error.statusCode < 500 || error.statusCode === 503;
  const isUnauthorized = error.statusCode === 401;
  const message = error.statusCode ? error.message : `no response from the gateway (${error.message}); the change may have been stored`;
  recordChange(dialog, isRejected ? "rejected" : "unknown", [message]);
  if (isUnauthorized && getState().token === token) storeToken("");
  if (getState().dialog?.id !== dialog.id) return;
  showDialogError(`${isRejected ? "Not stored" : "Outcome unknown"}: ${message}`, isUnauthorized && "token");
}

function recordChange(dialog, changeStatus, messages = []) {
  const others = getState().changes.filter((change) => change.id !== dialog.id);
  const retained = others.filter((change) => change.status !== "saving").slice(1 - maxFinishedChanges);
  const change = { id: dialog.id, label: forms[dialog.kind].describeChange(dialog), status: changeStatus, messages };
  setState({ changes: [...others.filter((other) => other.status === "saving" || retained.includes(other)), change] });
  if (changeStatus !== "saving" && messages.length === 0) setTimeout(dismissChange, successDisplayMs, dialog.id);
}
