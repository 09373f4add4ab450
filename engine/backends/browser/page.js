// Runs onnxscope's commands on onnxruntime-web, one at a time. messages.py describes the replies.

const ARRAY_TYPES = {
  bool: Uint8Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
const LOG_LEVELS = { verbose: 0, error: 3 };
const MAX_ERRORS_SHOWN = 5;

class FatalError extends Error {}

let ort;
let provider;
let adapter = null;
let device = null;
let printed = []; // the console's lines since the command began
let gpuErrors = [];
let abortCommand = () => {};
let fatalError = null;
const sessions = new Map();

function show(id, text) {
  document.getElementById(id).textContent = text;
}

function showError(message) {
  const list = document.getElementById("errors");
  list.appendChild(document.createElement("li")).textContent = message;
  if (list.children.length > MAX_ERRORS_SHOWN) list.firstChild.remove();
}

function fail(message) {
  fatalError ??= new FatalError(message);
  abortCommand(fatalError);
}

// The runtime gives its profile and its placement only to the console, and binds that when it is loaded.
function captureConsole() {
  for (const method of ["log", "info", "warn", "error"]) {
    console[method] = (...parts) => printed.push(parts.join(" "));
  }
}

// The runtime asks for its own adapter and device. Those are the ones to name and to watch.
function watchDevices() {
  const requestDevice = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (descriptor) {
    device = await requestDevice.call(this, descriptor);
    const { vendor, architecture, description, driver, type, isFallbackAdapter } = this.info;
    const is_fallback = isFallbackAdapter ?? this.isFallbackAdapter;
    adapter = { vendor, architecture, description, driver, type, is_fallback, features: [...device.features] };
    device.lost.then((info) => fail(`the GPU device was lost (${info.message || info.reason}).`));
    device.addEventListener("uncapturederror", ({ error }) => {
      if (error instanceof GPUOutOfMemoryError) fail(`the GPU ran out of memory (${error.message}).`);
      else gpuErrors.push(error.message);
    });
    return device;
  };
}

async function describeBrowser() {
  const hints = await navigator.userAgentData?.getHighEntropyValues(["fullVersionList"]);
  const brands = (hints?.fullVersionList ?? []).filter(({ brand }) => !/^Not.A.Brand$/.test(brand));
  const own = brands.find(({ brand }) => brand !== "Chromium") ?? brands[0];
  if (own) return { browser: own.brand, browser_version: own.version };
  const [, product, version] = navigator.userAgent.match(/(Firefox|Chrome|Version)\/([\d.]+)/) ?? [];
  const browser = product === "Version" ? "Safari" : product;
  return { browser: browser ?? "an unknown browser", browser_version: version ?? "" };
}

async function start(command) {
  show("status", "Starting onnxruntime-web…");
  provider = command.provider;
  captureConsole();
  if (globalThis.GPUAdapter) watchDevices();
  ort = await import(command.entry_point);
  if (command.threads) ort.env.wasm.numThreads = command.threads;
  // It is kept, because the runtime gives its device up with the last session.
  const session = await ort.InferenceSession.create(command.model, { executionProviders: [provider] });
  sessions.set("first", { session });
  const browser = await describeBrowser();
  const where = adapter ? ` on ${adapter.description || `${adapter.vendor} ${adapter.architecture}`}` : "";
  show("facts", `onnxruntime-web ${ort.env.versions.web} in ${browser.browser}, with ${provider.name}${where}`);
  return { result: { ...browser, adapter, threads: ort.env.wasm.numThreads } };
}

function createSession(command, logLevel) {
  return ort.InferenceSession.create(command.model, {
    executionProviders: [provider],
    externalData: command.external_data,
    graphOptimizationLevel: command.level,
    enableProfiling: command.profiling,
    logSeverityLevel: logLevel,
  });
}

async function open(command) {
  show("status", "Loading the model…");
  const begin = performance.now();
  const session = await createSession(command, LOG_LEVELS.error);
  const load_ms = performance.now() - begin;
  sessions.set(command.session, { session, profiling: command.profiling, runs: 0, dispatches: [] });
  return { result: { load_ms } };
}

async function survey(command) {
  show("status", "Finding each node's provider…");
  const session = await createSession(command, LOG_LEVELS.verbose);
  await session.release();
  return { result: { lines: printed } };
}

async function fetchFeeds({ file, tensors }) {
  const data = await (await fetch(file)).arrayBuffer();
  let offset = 0;
  const entries = tensors.map(({ name, type, dims, strings }) => {
    if (type === "string") return [name, new ort.Tensor(type, strings, dims)];
    const begin = offset;
    offset += dims.reduce((size, dim) => size * dim, ARRAY_TYPES[type].BYTES_PER_ELEMENT);
    return [name, new ort.Tensor(type, new ARRAY_TYPES[type](data.slice(begin, offset)), dims)];
  });
  return Object.fromEntries(entries);
}

// Builds whose kernels are written in JavaScript (JSEP) report GPU times here. They become the newer builds' events.
function recordDispatches(entry) {
  ort.env.webgpu.profiling = {
    mode: entry.profiling ? "default" : "off",
    ondata: ({ kernelName, kernelType, programName, startTime, endTime }) => {
      const name = `${kernelName}&${kernelType}&${programName}`;
      entry.dispatches.push({ cat: "Api", name, ts: startTime / 1000, dur: Math.max(endTime - startTime, 0) / 1000 });
    },
  };
}

async function run(command) {
  const entry = sessions.get(command.session);
  entry.runs += 1;
  show("status", `${entry.profiling ? "Timing each kernel" : "Running the model"}, run ${entry.runs}…`);
  if (command.inputs) entry.feeds = await fetchFeeds(command.inputs);
  recordDispatches(entry);
  const begin = performance.now();
  const results = await entry.session.run(entry.feeds);
  const latency_ms = performance.now() - begin;
  // Errors and timestamps arrive after the results.
  await device?.queue.onSubmittedWorkDone();
  if (gpuErrors.length) throw new Error(`WebGPU refused a command: ${gpuErrors[0]}`);
  const outputs = [];
  const buffers = [];
  for (const [name, { type, dims, data }] of Object.entries(results)) {
    outputs.push({ name, type, dims, strings: type === "string" ? data : [] });
    if (type !== "string") buffers.push(data);
  }
  return { result: { latency_ms, outputs, was_hidden: document.hidden }, buffers };
}

async function profile(command) {
  show("status", "Collecting the profile…");
  const { session, dispatches } = sessions.get(command.session);
  session.endProfiling();
  const events = printed.filter((line) => line.startsWith('{"cat"'));
  return { result: { lines: [...events, ...dispatches.map((each) => JSON.stringify(each))] } };
}

async function release(ids) {
  for (const id of ids) {
    await sessions.get(id)?.session.release();
    sessions.delete(id);
  }
}

function describeFailure(error) {
  const isFatal = error instanceof FatalError || error instanceof WebAssembly.RuntimeError;
  // An exception of C++ arrives as a bare number.
  const message = error?.message || `onnxruntime-web threw the exception ${error}. ${printed.at(-1) ?? ""}`;
  return { kind: isFatal ? "fatal" : "refused", message: message.toWellFormed() };
}

async function perform(command) {
  if (fatalError) throw fatalError;
  await release(command.dropped);
  printed = [];
  gpuErrors = [];
  return { start, open, survey, run, profile }[command.action](command);
}

async function answer(command) {
  let parts;
  try {
    const { result, buffers = [] } = await new Promise((resolve, reject) => {
      abortCommand = reject;
      perform(command).then(resolve, reject);
    });
    parts = [JSON.stringify({ result }), "\n", ...buffers];
  } catch (error) {
    const failure = describeFailure(error);
    showError(failure.message);
    parts = [JSON.stringify({ failure }), "\n"];
  }
  await fetch("reply", { method: "POST", body: new Blob(parts) });
}

function describeEnd() {
  const hasErrors = document.getElementById("errors").hasChildNodes();
  return hasErrors ? "Ended with errors. onnxscope says more." : "Finished. The results are in onnxscope.";
}

function finish(status) {
  commands.close();
  device?.destroy();
  show("status", status);
  show("advice", "You can close this tab.");
}

const commands = new EventSource("commands");
commands.onerror = () => finish("Stopped. This run was cancelled or has failed, or it belongs to another tab.");
commands.onmessage = ({ data }) => {
  const command = JSON.parse(data);
  if (command.action === "end") finish(describeEnd());
  else answer(command).catch((error) => finish(`Stopped. The results could not be sent: ${error.message}`));
};
// An error outside any promise, as in a callback of the runtime's, would leave its command waiting for ever.
addEventListener("error", ({ message }) => fail(`onnxruntime-web crashed (${message}).`));
