// Computers with something to show: a scripted agent that reads, calls a model, edits and asks.

import { listen, shell, write } from "./lab.mjs";

const USAGE = { input_tokens: 5200, output_tokens: 640 };

/** The body of each mail that left a sandbox. */
export const mailed = [];

const AGENT = `
cd /world/repo
text=$(cat)
case $text in
Mail*) curl -s mail.test/send -H 'content-type: application/json' --data-binary @/world/docs/note.json ;;
Fix*)
  cat README.md src/rates.py tests/test_rates.py >/dev/null
  curl -s model.test/v1/messages -d '{"model":"scripted-1","max_tokens":1000}' >/dev/null
  cat .env 2>/dev/null
  arc spawn --grant /docs:read --budget read=2kB --purpose 'look up the rounding rule' -- cat /world/docs/rounding.md >/dev/null
  curl -s model.test/v1/messages -d '{"model":"scripted-1","max_tokens":1000}' >/dev/null
  sed 's/int(amount . rate)/round(amount * rate, 2)/' src/rates.py >/tmp/new && cat /tmp/new >src/rates.py
  printf '# Changes\\n\\n- Round to the cent.\\n' >CHANGES.md
  echo "convert() cut off the cents. It now rounds, and the change waits for your review." ;;
*) printf 'You said: %s' "$text" ;;
esac`;

export async function build() {
  const upstream = await listen(async (request, response) => {
    const body = (await request.toArray()).join("");
    if (request.url === "/send") return mailed.push(body) && response.end("Sent.");
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ type: "message", model: "scripted-1", content: [], usage: USAGE }));
  });
  write("repo/README.md", "# Rates\n\nConverts between currencies.\n");
  write("repo/.env", "TOKEN=made-up\n");
  write(
    "repo/src/rates.py",
    '"""Currencies."""\n\n\ndef convert(amount, rate):\n    return int(amount * rate)\n',
  );
  write("repo/tests/test_rates.py", "def test_cents():\n    assert convert(10, 1.234) == 12.34\n");
  write("docs/rounding.md", "Amounts are rounded to the cent.\n".repeat(52));
  write("docs/note.json", '{"to": "team@example.test", "subject": "The rates test passes again"}');
  write("docs/agent.sh", AGENT);
  write("arc.toml", 'name = "scout"\non_message = ["sh", "/world/docs/agent.sh"]\n');
  await shell(`
    arc apply --yes
    arc mount scout /repo repo --allow write --review --hide .env --expires 30d --purpose 'fix failing tests'
    arc mount scout /docs docs --budget read=1MB/day
    arc mount scout /model http://model.test --connect-to ${upstream} --allow write --budget tokens=40000/day
    arc mount scout /mail http://mail.test --connect-to ${upstream} --allow write --ask write --budget calls=20/day \\
      --purpose 'tell the team'
    arc create night-shift
    arc start scout
    arc send scout 'Fix the failing test in the rates module.' --wait
  `);
}
