// The box to write in. It shows the chat's draft, which is cleared only once the service has it.
import { byId, element, icon, iconButton, showRows, submitOnEnter } from "./dom.js";
import { Problem } from "./problems.js";

const form = byId("composer");

export function connectComposer(chat) {
  const change = (changes) => {
    chat.draft.change(changes);
    chat.onChange();
  };
  const attach = async (files) => {
    const parts = await Promise.all([...files].map(filePart)).catch((problem) => chat.update({ problem }));
    if (parts) change({ files: [...chat.draft.files, ...parts] });
    form.picker.value = "";
  };
  form.text.value = chat.draft.text;
  form.text.onfocus = () => chat.warm();
  form.text.oninput = () => {
    change({ text: form.text.value });
    chat.warm();
  };
  form.text.onkeydown = submitOnEnter;
  form.text.onpaste = ({ clipboardData }) =>
    clipboardData.types.includes("text/plain") || attach(clipboardData.files);
  form.attach.onclick = () => form.picker.click();
  form.picker.onchange = () => attach(form.picker.files);
  form.stop.onclick = () => chat.stop();
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!chat.draft.isEmpty) chat.send();
  };
}

export function showComposer(chat) {
  const { draft, status } = chat;
  if (form.text.value !== draft.text) form.text.value = draft.text;
  form.text.readOnly = form.attach.disabled = status === "sending";
  form.send.disabled = chat.isBusy || draft.isEmpty;
  form.send.hidden = status === "replying";
  form.stop.hidden = status !== "replying";
  showRows(
    byId("files"),
    draft.files.map((file) => [file, () => drawChip(chat, file)]),
  );
}

function drawChip(chat, file) {
  const onclick = () => {
    chat.draft.change({ files: chat.draft.files.filter((other) => other !== file) });
    chat.update({ problem: null });
  };
  const remove = iconButton("close", `Remove ${file.filename}`, { onclick });
  return element("li.file", {}, icon("file"), element("span", {}, file.filename), remove);
}

function filePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () =>
      resolve({ type: "file", filename: file.name, mediaType: file.type, url: reader.result });
    reader.onerror = () =>
      reject(new Problem({ code: "unreadable", detail: `${file.name} could not be read.` }));
    reader.readAsDataURL(file);
  });
}
