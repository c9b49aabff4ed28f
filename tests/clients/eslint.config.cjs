const js = require("@eslint/js");

module.exports = [
  js.configs.recommended,
  // These files are concatenated into one script, so they share their top-level names.
  { files: ["src/access/client_script/*.js"], languageOptions: { sourceType: "script" } },
];
