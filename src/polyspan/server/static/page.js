// The server's page: it posts text or files to /extract, and shows the result in a <polyspan-view>.
const form = document.querySelector("form");
const {
  text: textArea, model: modelSelect, language: languageInput, token: tokenInput,
  file: fileInput, open: openButton, download: downloadButton,
} = form.elements;
const statusLine = document.getElementById("status");
const resultSection = document.getElementById("result");
let records = []; // of the displayed result
let abortController = null; // of the latest extraction

function showStatus(message, isFailure = false) {
  statusLine.textContent = message;
  statusLine.classList.toggle("failed", isFailure);
}

/** Fetch `path` with `options` and return its JSON body. A failure's message gives the remedy. */
async function fetchJson(path, options = {}) {
  const token = tokenInput.value.trim();
  if (/[^ -~]/.test(token)) throw new Error("The token has a non-ASCII character. Enter it again.");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(
      "The server did not respond. Check your connection and that `polyspan serve` is running, " +
      "then try again.",
    );
  });
  if (response.status === 401) {
    tokenInput.parentElement.hidden = false;
    tokenInput.focus();
    throw new Error(
      token ? "The token is wrong. Correct it, then try again."
        : "This server requires a token. Enter the value of its POLYSPAN_TOKEN.",
    );
  }
  const body = await response.json().catch(() => null); // a proxy's error page is not JSON
  if (response.ok && body) return body;
  if (typeof body?.detail === "string") throw new Error(body.detail);
  const remedy = response.status === 413
    ? "Send less text at a time." : "Try again, and check the server's log if it fails again.";
  throw new Error(`The server sent an unexpected response (HTTP ${response.status}). ${remedy}`);
}

async function loadModelNames() {
  const names = Object.keys(await fetchJson("models"));
  modelSelect.replaceChildren(...names.map((name) => new Option(name, name)));
  modelSelect.parentElement.hidden = names.length < 2;
}

/** Post `body` of `contentType` to /extract, with `parameters` added to the query. */
function postExtract(body, contentType, parameters, signal) {
  const query = new URLSearchParams({ model: modelSelect.value, html: true, ...parameters });
  const headers = { "Content-Type": contentType };
  return fetchJson(`extract?${query}`, { method: "POST", body, headers, signal });
}

function getLanguageParameter() {
  const language = languageInput.value.trim();
  return language ? { language } : {};
}

async function extractText(signal) {
  const body = JSON.stringify({ text: textArea.value, ...getLanguageParameter() });
  return [await postExtract(body, "application/json", {}, signal)];
}

// Files are posted as bytes: a <textarea> would normalize CRLF to LF, and so shift the offsets.
async function extractFiles(files, signal) {
  const responses = [];
  for (const file of files) {
    try {
      await file.slice(0, 1).arrayBuffer().catch(() => {
        throw new Error("The file cannot be read. Choose a file, not a directory.");
      });
      const parameters = { filename: file.name, ...getLanguageParameter() };
      responses.push(await postExtract(file, "application/octet-stream", parameters, signal));
    } catch ({ message }) {
      throw new Error(message.includes(file.name) ? message : `${file.name}: ${message}`);
    }
  }
  if (!responses.flat().length) throw new Error("There is no text in the input. Choose another file.");
  return responses.flat();
}

/** Display the records that `requestRecords(signal)` returns. A failure keeps the last result. */
async function runExtraction(requestRecords, sourceName = "") {
  abortController?.abort();
  const { signal } = (abortController = new AbortController());
  resultSection.ariaBusy = true;
  showStatus("Extracting…");
  try {
    if (!modelSelect.length) await loadModelNames();
    const responseRecords = await requestRecords(signal);
    if (signal.aborted) return;
    records = responseRecords.map(({ html, ...record }) => record);
    const articles = responseRecords.map(({ html }) => html).join(""); // escaped by the server
    resultSection.innerHTML = `<polyspan-view>${articles}</polyspan-view>`;
    downloadButton.disabled = false;
    const hasEntities = records.some(({ entities }) => entities?.length);
    if (hasEntities) showStatus(sourceName && `Result for ${sourceName}.`);
    else showStatus(`No entities were found in ${sourceName || "this text"}.`);
    const skipped = records.flatMap(({ skipped_input }) => skipped_input ?? []);
    if (skipped.length) showStatus(`Part of the file was skipped. ${skipped.join(" ")}`, true);
  } catch (error) {
    if (signal.aborted) return;
    showStatus(error.message + (records.length ? " The previous result is shown below." : ""), true);
  }
  resultSection.ariaBusy = false;
}

function openFiles(fileList) {
  const files = [...fileList];
  const sourceName = files.length > 1 ? `${files.length} files` : files[0].name;
  runExtraction((signal) => extractFiles(files, signal), sourceName);
}

form.onsubmit = (event) => {
  event.preventDefault();
  runExtraction(extractText);
};
textArea.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
openButton.onclick = () => fileInput.click();
fileInput.onchange = () => {
  if (fileInput.files.length) openFiles(fileInput.files);
  fileInput.value = ""; // otherwise choosing the same file again fires no change event
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  openFiles(event.dataTransfer.files);
};
downloadButton.onclick = () => {
  const filteredRecords = resultSection.firstElementChild.filterRecords(records);
  const json = JSON.stringify(records.length > 1 ? filteredRecords : filteredRecords[0]);
  const href = URL.createObjectURL(new Blob([`${json}\n`], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: "polyspan.json" }).click();
  URL.revokeObjectURL(href);
};
loadModelNames().catch((error) => showStatus(error.message, true));
