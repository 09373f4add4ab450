// node tint.mjs PATHS.json ERRORS.json: compiles the WGSL files that the first lists, and writes their errors by path.
import { readFileSync, writeFileSync } from "node:fs";
import { create } from "webgpu";

const [pathsFile, errorsFile] = process.argv.slice(2);
const gpu = create(["enable-dawn-features=allow_unsafe_apis"]);
const adapter = await gpu.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ["shader-f16", "subgroups"] });

const errors = {};
for (const path of JSON.parse(readFileSync(pathsFile, "utf8"))) {
  const source = readFileSync(path, "utf8");
  // WGSL asks for this directive, and naga refuses it.
  const code = source.includes("@builtin(subgroup_") ? `enable subgroups; ${source}` : source;
  device.pushErrorScope("validation");
  device.createShaderModule({ code });
  const error = await device.popErrorScope();
  if (error) errors[path] = error.message;
}
writeFileSync(errorsFile, JSON.stringify(errors));
process.exit(0);
