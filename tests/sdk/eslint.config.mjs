// Only rules that eslint brings itself, since its list of recommended ones is another package.
const rules = `
  eqeqeq no-async-promise-executor no-cond-assign no-const-assign no-constant-binary-expression no-dupe-else-if
  no-dupe-keys no-empty no-fallthrough no-redeclare no-self-assign no-undef no-unreachable no-unsafe-finally
  no-unsafe-optional-chaining no-unused-expressions no-unused-vars no-useless-escape no-var prefer-const use-isnan
  valid-typeof`;
const globals = "Blob Buffer FormData Response TextEncoder URL console fetch process";

const each = (words, value) => Object.fromEntries(words.match(/\S+/g).map((word) => [word, value]));

export default [
  { languageOptions: { globals: each(globals, "readonly") }, rules: each(rules, "error") },
  { files: ["**/*.js"], languageOptions: { sourceType: "commonjs" } },
];
