"""A page that holds its messages as the AI SDK's `useChat` does. The end-to-end tests run the real one."""

import copy
import itertools
import json

from tests.support.world import ok

_ids = itertools.count(1)


def chunks_in(lines):
    data = (line.removeprefix("data: ") for line in lines if line.startswith("data: "))
    return (json.loads(each) for each in data if each != "[DONE]")


def said(text, *files, id=None):
    return {"id": id or f"u{next(_ids)}", "role": "user", "parts": [*files, {"type": "text", "text": text}]}


class Page:
    def __init__(self, service, chat="chat", headers=None, profile="default", **params):
        self.service, self.chat, self.messages = service, chat, []
        self._api, self._options = f"/ai-sdk/{profile}", {"headers": headers, "params": params}
        self.chunks = []
        """The chunks of the latest stream."""
        self.to_run = []
        """The calls for which the SDK would call `onToolCall`."""

    def post(self, messages=None, **body):
        body = {"id": self.chat, "messages": messages or self.messages, "trigger": "submit-message"} | body
        return self.service.http.post(self._api, json=body, **self._options)

    def get(self, what):
        return self.service.http.get(f"{self._api}/{self.chat}/{what}", **self._options)

    def warm(self, **body):
        return self.service.http.post(f"{self._api}/{self.chat}/warm", json=body or None, **self._options)

    def submit(self, **body):
        """Post the messages and take in the stream. Returns the problem instead if it is refused."""
        response = self.post(**body)
        if response.status_code != 200:
            return response.json()
        assert response.headers["x-vercel-ai-ui-message-stream"] == "v1"
        assert response.text.endswith("data: [DONE]\n\n")
        goes_on = self.messages[-1]["role"] == "assistant"
        return self.take(response.text.split("\n"), self.messages[-1] if goes_on else None)

    def send(self, text, *files):
        self.messages.append(said(text, *files))
        return self.submit()

    def edit(self, place, text, *files):
        self.messages[place:] = [said(text, *files, id=self.messages[place]["id"])]
        return self.submit(messageId=self.messages[-1]["id"])

    def regenerate(self, place=-1, **body):
        if (message := self.messages[place])["role"] == "assistant":
            del self.messages[place:]
        else:
            self.messages = self.messages[: self.messages.index(message) + 1]
        return self.submit(trigger="regenerate-message", **body)

    def answer(self, tool, **fields):
        self.call(tool).update({"state": "output-available"} | fields)

    def decide(self, tool, approved, **reason):
        part = self.call(tool)
        part |= {
            "state": "approval-responded",
            "approval": part["approval"] | {"approved": approved} | reason,
        }

    def call(self, tool):
        return [
            part for message in self.messages for part in message["parts"] if part["type"] == f"tool-{tool}"
        ][-1]

    def stop(self):
        ok(self.service.http.post(f"{self._api}/{self.chat}/stop", **self._options), 204)

    def reloaded(self, service=None):
        page = copy.copy(self)
        page.service, page.to_run = service or self.service, []
        page.messages = ok(page.get("messages"))
        return page

    def resume(self, once_open=lambda: None):
        """Follow the answer that is under way. Returns whether there was one."""
        with self.service.http.stream("GET", f"{self._api}/{self.chat}/stream", **self._options) as response:
            once_open()
            self.take(response.iter_lines(), None)
        return response.status_code == 200

    @property
    def texts(self):
        return ["".join(p["text"] for p in each["parts"] if p["type"] == "text") for each in self.messages]

    def check(self):
        """Fail unless a reload shows what the page holds."""
        assert self.reloaded().messages == self.messages

    def take(self, lines, message):
        self.chunks, writing = list(chunks_in(lines)), {}
        for chunk in self.chunks:
            kind = chunk["type"]
            if kind == "start":
                message = message if message and message["id"] == chunk["messageId"] else self._new(chunk)
            if "messageMetadata" in chunk:
                message["metadata"] = chunk["messageMetadata"]
            elif kind == "start-step":
                message["parts"].append({"type": "step-start"})
            elif kind in ("text-start", "reasoning-start"):
                named = {"id": chunk["id"]} if kind == "reasoning-start" else {}
                writing[chunk["id"]] = {"type": kind.removesuffix("-start"), "text": "", **named}
                message["parts"].append(writing[chunk["id"]])
            elif kind in ("text-delta", "reasoning-delta"):
                writing[chunk["id"]]["text"] += chunk["delta"]
            elif kind in ("text-end", "reasoning-end"):
                writing.pop(chunk["id"])["state"] = "done"
            elif kind.startswith("tool-"):
                self._take_tool(chunk, message["parts"])
            else:
                assert kind in ("finish-step", "data-notice", "error", "abort")
        assert not writing

    def _new(self, start):
        ids = [message["id"] for message in self.messages]
        place = ids.index(start["messageId"]) if start["messageId"] in ids else len(ids)
        self.messages[place : place + 1] = [{"id": start["messageId"], "role": "assistant", "parts": []}]
        return self.messages[place]

    def _take_tool(self, chunk, parts):
        kind, call_id = chunk["type"], chunk["toolCallId"]
        if "toolName" in chunk and not any(part.get("toolCallId") == call_id for part in parts):
            parts.append({"type": f"tool-{chunk['toolName']}", "toolCallId": call_id})
        [part] = [part for part in parts if part.get("toolCallId") == call_id]
        part |= {
            name: chunk[name]
            for name in ("input", "output", "errorText", "providerExecuted")
            if name in chunk
        }
        if kind == "tool-approval-request":
            part |= {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
        else:
            assert kind.startswith(("tool-input-", "tool-output-"))
            part["state"] = kind.removeprefix("tool-")
        if kind == "tool-input-available" and not chunk["providerExecuted"]:
            self.to_run.append(chunk["toolName"])
