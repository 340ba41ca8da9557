// The server: requests to it, and the state that its WebSocket keeps up to date.

const RETRY_MS = 1000;
const UNREACHABLE = "duomic web is not answering: start it again, and this page carries on by itself";
const token = new URLSearchParams(location.search).get("token") ?? "";
const events = new EventTarget();
let socket;
let showing = {};

export const state = {
  devices: new Map(),
  loaded: false,
  problem: null, // why the devices cannot be reached
  refusal: null, // why there is no spectrogram
};

/** Until `signal` aborts. Events: "change" (the ids that changed), "entry", "columns" and "reconnect". */
export function on(name, signal, listener) {
  events.addEventListener(name, (event) => listener(event.detail), { signal });
}

/** Ask for `readings` (ids) and a `spectrogram` (an id). They last until the next call. */
export function show(wanted = showing) {
  showing = wanted;
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(document.hidden ? {} : showing));
}

/** Returns the Response, or throws an Error that says what to do. */
export async function send(method, path, { query, ...options } = {}) {
  const response = await fetch(address(path, query), { method, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const get = async (path, query) => (await send("GET", path, { query })).json();

export const post = async (path, value = {}, signal) =>
  (await send("POST", path, { body: JSON.stringify(value), signal })).json();

export function connect() {
  let first = true;
  socket = new WebSocket(address("feed").href.replace("http", "ws"));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => show();
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") return emit("columns", new Uint8Array(data));
    const news = JSON.parse(data);
    const forgotten = first ? Object.fromEntries([...state.devices.keys()].map((id) => [id, null])) : {};
    update({ ...news, devices: { ...forgotten, ...news.devices } });
    if (first) emit("reconnect");
    first = false;
  };
  socket.onclose = async () => {
    // A WebSocket does not tell why it was refused, but a request does.
    const problem = await get("setup").then(
      () => UNREACHABLE,
      (error) => error.message,
    );
    update({ broker: problem });
    setTimeout(connect, RETRY_MS);
  };
}

function update({ broker, refusal = null, devices = {}, entries = [] }) {
  const everything = broker !== state.problem;
  for (const [id, device] of Object.entries(devices)) {
    if (device) state.devices.set(id, { ...device, id });
    else state.devices.delete(id);
  }
  Object.assign(state, { loaded: true, problem: broker, refusal });
  emit("change", new Set([...Object.keys(devices), ...(everything ? state.devices.keys() : [])]));
  for (const entry of entries) emit("entry", entry);
}

const address = (path, query) => new URL(`api/${path}?${new URLSearchParams({ ...query, token })}`, location);
const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

document.addEventListener("visibilitychange", () => show());
