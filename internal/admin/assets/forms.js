// The kinds of change: how each is read from the settings, validated, and sent to the API.

import { buildServicePath } from "./api.js";
import { formatInteger, formatLabels } from "./format.js";

export const defaultPolicy = "least-loaded";
const maxWeight = 1_000_000;
const maxHashLoadFactor = 100;
// Tolerates the rounding error in a sum of decimal fractions.
const percentTolerance = 1e-9;
const decimalPattern = /^(\d+\.?\d*|\.\d+)$/;

class ValidationError extends Error {
  constructor(fieldId, message) {
    super(message);
    this.fieldId = fieldId;
  }
}

// getConfiguredWeight returns the weight that instance has when it is not drained.
export function getConfiguredWeight(settings, instance) {
  return settings.weights?.[instance.address] ?? instance.registeredWeight;
}

// readFields returns the initial field values. buildBody returns the request body, or throws a ValidationError.
// validateChange applies only to modified fields. A form without fields is a confirmation.
export const forms = {
  drain: {
    describeChange: ({ instance, serviceName }) => `Drain ${instance.address} of ${serviceName}`,
    buildBody: (_, instance) => ({ address: instance.address }),
  },
  undrain: {
    describeChange: ({ instance, serviceName }) => `Undrain ${instance.address} of ${serviceName}`,
    buildBody: (_, instance) => ({ address: instance.address }),
  },
  weight: {
    describeChange: ({ instance, serviceName }) => `Weight of ${instance.address} in ${serviceName}`,
    readFields: (settings, instance) => ({ weight: String(getConfiguredWeight(settings, instance)) }),
    buildBody: (fields, instance) => ({ address: instance.address, weight: parseWeight(fields.weight) }),
  },
  policy: {
    describeChange: ({ serviceName }) => `Policy of ${serviceName}`,
    readFields: (settings) => ({
      policy: settings.policy || defaultPolicy,
      hashSource: settings.hashCookie ? "cookie" : "header",
      hashKey: settings.hashCookie || settings.hashHeader || "",
      hashLoadFactor: String(settings.hashLoadFactor || ""),
    }),
    buildBody: buildPolicyBody,
  },
  split: {
    describeChange: ({ serviceName }) => `Traffic split of ${serviceName}`,
    readFields(settings) {
      const shares = (settings.split ?? []).map(({ match, percent }) => ({ labels: formatLabels(match, ","), percent: String(percent), storedMatch: match }));
      return { shares: shares.length > 0 ? shares : [createBlankShare()] };
    },
    buildBody: (fields) => ({ split: parseShares(fields.shares) }),
    validateChange({ shares }) {
      const index = shares.findIndex((share) => share.labels.includes("[redacted]"));
      if (index >= 0) throw new ValidationError(`share-labels-${index}`, `A label value of share ${index + 1} is redacted. Enter it again.`);
    },
  },
};

export function createBlankShare() {
  return { labels: "", percent: "" };
}

export function buildChangeRequest(dialog, body) {
  return { path: `${buildServicePath(dialog.serviceName)}/${dialog.kind}`, body };
}

// parseForm returns {request} for a change, {error} for invalid input, or {} if the fields mean what they did initially.
export function parseForm(dialog) {
  const form = forms[dialog.kind];
  try {
    const body = form.buildBody(dialog.fields, dialog.instance);
    const isUnmodified = dialog.initialFields && JSON.stringify(body) === JSON.stringify(form.buildBody(dialog.initialFields, dialog.instance));
    if (isUnmodified) return {};
    form.validateChange?.(dialog.fields);
    return { request: buildChangeRequest(dialog, body) };
  } catch (error) {
    if (error instanceof ValidationError) return { error };
    throw error;
  }
}

function parseWeight(text) {
  if (!/^\d+$/.test(text.trim()) || Number(text) > maxWeight) {
    throw new ValidationError("weight", `The weight must be an integer from 0 to ${formatInteger(maxWeight)}, in digits only.`);
  }
  return Number(text);
}

function buildPolicyBody({ policy, hashSource, hashKey, hashLoadFactor }) {
  if (policy !== "hash") return { policy };
  if (!hashKey.trim()) throw new ValidationError("hash-key", `The hash policy needs the name of a ${hashSource}.`);
  const body = { policy, [hashSource === "cookie" ? "hashCookie" : "hashHeader"]: hashKey.trim() };
  if (!hashLoadFactor.trim()) return body;
  if (!decimalPattern.test(hashLoadFactor.trim()) || Number(hashLoadFactor) < 1 || Number(hashLoadFactor) > maxHashLoadFactor) {
    throw new ValidationError("hash-load-factor", `The load factor must be a number from 1 to ${maxHashLoadFactor}, such as 1.25, or blank.`);
  }
  return { ...body, hashLoadFactor: Number(hashLoadFactor) };
}

function parseShares(shares) {
  const split = [];
  let totalPercent = 0;
  shares.forEach((share, index) => {
    const percentText = share.percent.replace(/%\s*$/, "").trim();
    if (!share.labels.trim() && !share.percent.trim()) return;
    const match = parseLabels(share, index);
    if (!decimalPattern.test(percentText) || Number(percentText) > 100) {
      throw new ValidationError(`share-percent-${index}`, `The percentage of share ${index + 1} must be a number from 0 to 100, such as 2.5.`);
    }
    totalPercent += Number(percentText);
    if (totalPercent > 100 + percentTolerance) {
      throw new ValidationError(`share-percent-${index}`, `Shares 1 to ${index + 1} add up to ${Number(totalPercent.toPrecision(10))}%, which is over 100%.`);
    }
    split.push({ match, percent: Number(percentText) });
  });
  return split;
}

function parseLabels({ labels, storedMatch }, index) {
  // A stored value may contain a comma, which the text form cannot express.
  if (storedMatch && labels === formatLabels(storedMatch, ",")) return storedMatch;
  const match = new Map();
  for (const label of labels.split(",")) {
    const [, key, value] = /^\s*([^=\s][^=]*?)\s*=(.*)$/.exec(label) ?? [];
    if (!key || match.has(key)) {
      throw new ValidationError(`share-labels-${index}`, `The labels of share ${index + 1} must be key=value pairs with distinct keys, separated by commas.`);
    }
    match.set(key, value.trim());
  }
  return Object.fromEntries(match);
}
