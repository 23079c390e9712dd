import typescript from "typescript-eslint";

export default [{ ignores: ["dist", "src/protocol.ts"] }, ...typescript.configs.recommended];
