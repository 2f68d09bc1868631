// What crosses between the page and its worker. The structs in ../src write it.

type Line = { text: string; seq?: string | null; payload?: string | null; warning?: boolean };
type Fact = { label: string; lines: Line[] };
type Expected = { owner: string; ownerKey: string; checkpoint: string; witnesses: string };
type Filter = { text: string; action: string; outcome: string; page: number };
type Row = [seq: string, time: string, action: string, outcome: string, summary: string];

type Verdict = {
  status: "valid" | "invalid" | "unchecked" | "busy" | "none";
  headline: string;
  cautions?: string[];
  facts?: Fact[];
  actions?: string[];
  outcomes?: string[];
};

type Calls = {
  check(input: { proof: File; signed?: File; expected: Expected }): Promise<Verdict>;
  timeline(filter: Filter): { page: number; pages: number; matches: number; rows: Row[] };
  entry(seq: string): { title: string; facts: Fact[]; json: string };
  why(seq: string): Fact[];
  payload(hash: string): Uint8Array;
};

type Question = { name: keyof Calls; argument: never; port: MessagePort };
type Reply<Name extends keyof Calls> = Awaited<ReturnType<Calls[Name]>>;

type UrlPolicy = { createScriptURL(url: string): string };
declare var trustedTypes: { createPolicy(name: string, rules: UrlPolicy): UrlPolicy } | undefined;
