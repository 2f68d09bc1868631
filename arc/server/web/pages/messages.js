// A session's messages and their replies.

import { call, route } from "../api.js";
import { fill, h, onChange } from "../dom.js";
import { button, empty, tag } from "../parts.js";
import { literal, prose } from "../text.js";
import { count, when } from "../words.js";

const LIMIT = 100;

export function messagesTab(view) {
  const { body, session } = view;
  const thread = h("ol.stack.narrow.thread", { role: "log", "aria-label": "Messages" });
  body.append(thread, compose(view));
  const draw = onChange((messages) => {
    const wasAtEnd = body.scrollHeight - body.scrollTop - body.clientHeight < 80;
    const text =
      "A message is stored, wakes this session, and waits for its agent. The agent takes it with “arc recv”, or is run for it by “on_message”.";
    const none = h("li", empty("message", "No messages yet", text));
    fill(thread, messages.length > 0 ? messages.map(exchange) : none);
    if (wasAtEnd) body.scrollTop = body.scrollHeight;
  });
  return async (_, sessions) => {
    const exists = sessions.some(({ name }) => name === session);
    draw(exists ? await view.get(["sessions", session, "messages"], { limit: LIMIT }) : []);
  };
}

function exchange({ sender, text, time, state, attempts, reply }) {
  const tries = attempts > 1 && ` · ${count(attempts, "attempt")}`;
  return h(
    "li",
    h("div.bubble.sent", prose(text)),
    h(
      "small.sent",
      literal(sender),
      " · ",
      when(time),
      tries,
      (state !== "answered" || !reply) && [" ", tag(state, state)],
    ),
    reply && h("div.bubble", prose(reply.trimEnd())),
  );
}

function compose({ app, name, session, body, again }) {
  if (!app.may("send")) return h("p.quiet", "This key lacks the scope send.");
  /** Sent again after an answer that was lost, a text is still one message. */
  let key = null;
  const send = button("primary", "Send", async () => {
    const text = field.value;
    if (!text.trim()) return;
    key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    await call("POST", route(name, "sessions", session, "messages"), { body: { text, key } });
    if (field.value === text) field.value = "";
    key = null;
    body.scrollTop = body.scrollHeight;
    again();
  });
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send.click();
  };
  const oninput = () => {
    key = null;
  };
  const field = h("textarea", {
    rows: 1,
    placeholder: `Message ${name}`,
    "aria-label": "Message",
    onkeydown,
    oninput,
  });
  return h("div.compose.narrow", field, send);
}
