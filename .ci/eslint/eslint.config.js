import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";

export default defineConfig({
  files: ["**/*.js"],
  extends: [js.configs.recommended],
  languageOptions: { globals: globals.browser },
  rules: {
    "array-callback-return": "error",
    eqeqeq: "error",
    "no-console": "error",
    "no-return-assign": ["error", "always"],
    "no-shadow": "error",
    "no-unused-expressions": "error",
    "no-var": "error",
    "prefer-const": "error",
    // A misspelled local variable must not resolve to a property of window.
    "no-restricted-globals": ["error", "event", "name", "status", "top", "length", "open", "close", "origin", "parent"],
    "no-restricted-syntax": [
      "error",
      {
        selector: "AssignmentExpression > MemberExpression.left[property.name=/^on[a-z]+$/]",
        message: "Use addEventListener: an on* handler that returns false cancels the event.",
      },
      {
        selector: "MemberExpression[property.name=/^(innerHTML|outerHTML|insertAdjacentHTML)$/]",
        message: "Use h(): registry data must never be parsed as HTML.",
      },
    ],
  },
});
