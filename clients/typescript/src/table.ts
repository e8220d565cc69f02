// Made by scripts/docs from the bridge's table of operations. Do not edit it.

export const BRIDGE = "$bridge";
export const CONNECT_PATH = "/bridge/connect";
export const DEFAULT_URL = "http://127.0.0.1:8787";
export const MAX_FILES = 32;
export const SUBPROTOCOL = "acp.v1";
export const HELLO_SECONDS = 10;
export const PING_SECONDS = 30;
export const MAX_NOTE_CHARS = 500;
export const MAX_FRAME_BYTES = 921600;
export const MAX_TEXT_BYTES = 819200;

export type Code = "METHOD_NOT_FOUND" | "INVALID_ARGS" | "INVALID_FRAME" | "UNAUTHORIZED" | "FORBIDDEN" | "UNKNOWN_AGENT" | "AGENT_OFFLINE" | "TOO_LARGE" | "RATE_LIMITED" | "TIMEOUT" | "INTERNAL" | "UNAVAILABLE" | "NOT_FOUND" | "REPLACED";

/** A file that comes inside a call. */
export interface TextFile {
  /** Such as notes.md. */
  name: string;
  /** All of its content. */
  text: string;
}

/** The arguments of `ask_agent`. */
export interface AskAgentArgs {
  /** How long to wait before returning `pending`. 0 returns at once. */
  wait_seconds?: number | null | undefined;
  /** Ids of files to attach. */
  files?: Array<string> | null | undefined;
  /** Text of your own to attach as files. */
  text_files?: Array<TextFile> | null | undefined;
  /**
   * The id of an ask that you are answering. The call then reaches only that asker's conversation, and
   * the asks made for it.
   */
  within?: string | null | undefined;
  /** What to ask. The other agent sees none of your context, so include it. */
  message: string;
  /** Any unique text. Repeating a call with the same key never asks twice. */
  idempotency_key?: string | null | undefined;
  /** If the agent is offline, keep the ask until it connects. */
  queue?: boolean | null | undefined;
  /** The request_id of the ask that you are working on, if this is part of it. */
  parent_id?: string | null | undefined;
  /** A JSON object to send beside the message. */
  data?: object | null | undefined;
  /** A JSON Schema. The answer then comes with `data`, an object that fits it. */
  answer_schema?: object | null | undefined;
  /** A JSON object of up to 4 KiB, for programs. */
  metadata?: object | null | undefined;
  /** The id of an earlier ask of yours that led to this one, with no person in between. */
  follows?: string | null | undefined;
  /** Deliver it only after this long, up to 30 days. It implies `queue`. */
  delay_seconds?: number | null | undefined;
  /**
   * How long the ask may stay open after any delay, up to 30 days. It replaces `queue_ttl_ms`,
   * `mailbox_ttl_ms` and `max_ask_ms`.
   */
  deadline_seconds?: number | null | undefined;
  /**
   * How many times to deliver the ask again after a failure, silence or a disconnect. Only for work that
   * is safe to repeat.
   */
  retries?: number | null | undefined;
  /** An agent's name from list_agents, or name@instance. */
  to: string;
  /** From an earlier result, to continue that conversation. */
  conversation_id?: string | null | undefined;
}

/** A stored file. */
export interface FileInfo {
  id: string;
  name: string;
  size: number;
  sha256: string;
  media_type?: string | undefined;
}

/** What the target needs to know from the asker before it can answer. */
export interface Question {
  request_id: string;
  message: string;
  data?: Record<string, unknown> | null | undefined;
  answer_schema?: Record<string, unknown> | null | undefined;
  metadata?: Record<string, unknown> | null | undefined;
  files?: Array<FileInfo> | undefined;
}

/** What an answer cost, as its target reports it. */
export interface Usage {
  input_tokens?: number | null | undefined;
  output_tokens?: number | null | undefined;
  cost_usd?: number | null | undefined;
  model?: string | null | undefined;
}

/** How an ask ended, why it was refused, or that it goes on. */
export interface Outcome {
  /** True only if `status` is `ok`. */
  ok: boolean;
  status: "ok" | "timeout" | "agent_disconnected" | "failed" | "cancelled" | "expired" | "deadlock" | "unknown_agent" | "agent_offline" | "unknown_conversation" | "unknown_request" | "unknown_file" | "forbidden" | "message_too_large" | "rate_limited" | "idempotency_conflict" | "loop" | "deadlock" | "unavailable" | "invalid_answer" | "pending" | "question" | (string & {});
  /** Absent if no ask was made. */
  request_id?: string | null | undefined;
  conversation_id?: string | null | undefined;
  answer?: string | null | undefined;
  data?: unknown | undefined;
  metadata?: Record<string, unknown> | null | undefined;
  usage?: Usage | null | undefined;
  files?: Array<FileInfo> | undefined;
  /** Repeats `status`, unless that is `ok`, `pending` or `question`. */
  error?: string | null | undefined;
  /** If not `ok`: what happened, and what to do next. */
  detail?: string | null | undefined;
  /** Why the ask ended with no answer. For `failed`, the target's own words. */
  reason?: string | null | undefined;
  /** While `pending`: `queued`, `working`, `waiting` for another agent, or `disconnected`. */
  state?: string | null | undefined;
  /** The target's last progress note. */
  note?: string | null | undefined;
  /** The state of the target's notice: `waiting`, `sent`, or `failed` (it will be retried). */
  notice?: string | null | undefined;
  question?: Question | null | undefined;
  /** With `unknown_request`: `parent_id` or `follows`, whichever held the unknown id. */
  argument?: string | null | undefined;
  retry_after_ms?: number | null | undefined;
  /** An earlier call had made this ask. */
  repeated?: boolean | undefined;
  /** The result was cut to fit. wait_for_answer gives all of it. */
  truncated?: boolean | undefined;
}

/** The arguments of `reply`. */
export interface ReplyArgs {
  /** Ids of files to attach. */
  files?: Array<string> | null | undefined;
  /** Text of your own to attach as files. */
  text_files?: Array<TextFile> | null | undefined;
  /**
   * The id of an ask that you are answering. The call then reaches only that asker's conversation, and
   * the asks made for it.
   */
  within?: string | null | undefined;
  /** The request_id that came with the ask or question. */
  request_id: string;
  /** Your complete answer. */
  answer?: string | null | undefined;
  /** In place of an answer: why you cannot give one. */
  error?: string | null | undefined;
  /** A JSON object, beside the answer or in its place. */
  data?: object | null | undefined;
  /** A JSON object of up to 4 KiB, for programs. */
  metadata?: object | null | undefined;
  /** What the answer cost. */
  usage?: Usage | null | undefined;
  /** The `attempt` that came with the ask, so that a failure counts only once. */
  attempt?: number | null | undefined;
}

/** Whether a reply was stored, or another change was made. */
export interface Receipt {
  ok: boolean;
  /**
   * For a reply: `unknown_request`, `unknown_file`, `invalid_answer`, `message_too_large` or
   * `unavailable`.
   */
  error?: string | null | undefined;
  /** With `unknown_request`: the ask's status, if it was yours and has ended. */
  status?: string | null | undefined;
  detail?: string | null | undefined;
  /** With `invalid_answer`: what is wrong, without the advice in `detail`. */
  reason?: string | null | undefined;
}

/** The arguments of `list_agents`. */
export interface ListAgentsArgs {
}

/** An agent as `list_agents` shows it. */
export interface AgentInfo {
  name: string;
  online: boolean;
  description: string;
  /** The instances that are online. */
  instances: Array<string>;
  /** The instances that take no new asks. */
  draining?: Array<string> | undefined;
  /** True on the caller's own entry. */
  you?: boolean | undefined;
  mailbox?: boolean | undefined;
  /** When the agent was last connected or made a call, or null. It can lag by 30 s across bridges. */
  last_seen?: number | null | undefined;
  /** Why it went offline. */
  left_reason?: string | null | undefined;
  /** `description` was cut to fit an ACP frame. HTTP gives it whole. */
  truncated?: boolean | undefined;
}

/** The arguments of `wait_for_answer`. */
export interface WaitForAnswerArgs {
  /** How long to wait before returning `pending`. 0 returns at once. */
  wait_seconds?: number | null | undefined;
  /**
   * The id of an attached file to read. Its entry in `files` gains `text`, or `base64` if it is not
   * text, and `next` if there is more.
   */
  read_file?: string | null | undefined;
  /** To read on in that file: the `next` of the last piece. */
  read_from?: number | null | undefined;
  /**
   * The id of an ask that you are answering. The call then reaches only that asker's conversation, and
   * the asks made for it.
   */
  within?: string | null | undefined;
  /** The request_id of an ask that you made. */
  request_id: string;
}

/** The arguments of `list_asks`. */
export interface ListAsksArgs {
  /**
   * The id of an attached file to read. Its entry in `files` gains `text`, or `base64` if it is not
   * text, and `next` if there is more.
   */
  read_file?: string | null | undefined;
  /** To read on in that file: the `next` of the last piece. */
  read_from?: number | null | undefined;
  /**
   * The id of an ask that you are answering. The call then reaches only that asker's conversation, and
   * the asks made for it.
   */
  within?: string | null | undefined;
  /** Leave out asks that have ended. */
  open_only?: boolean | null | undefined;
  /** Show this one ask, with its whole text. */
  request_id?: string | null | undefined;
  /** First wait this long at most for an ask that is addressed to you. */
  wait_seconds?: number | null | undefined;
}

/** An ask as `list_asks` shows it. */
export interface AskInfo {
  request_id: string;
  conversation_id: string;
  from: string;
  to: string;
  message: string;
  status: string;
  data?: Record<string, unknown> | null | undefined;
  answer_schema?: Record<string, unknown> | null | undefined;
  metadata?: Record<string, unknown> | null | undefined;
  files?: Array<FileInfo> | undefined;
  /** Shown to the target of an open ask that has `retries`. */
  attempt?: number | null | undefined;
  truncated?: boolean | undefined;
}

/** The arguments of `cancel_ask`. */
export interface CancelAskArgs {
  /**
   * The id of an ask that you are answering. The call then reaches only that asker's conversation, and
   * the asks made for it.
   */
  within?: string | null | undefined;
  /** The request_id of an ask that you made. */
  request_id: string;
}

/** The arguments of `ask_agents`. */
export interface AskAgentsArgs {
  /** How long to wait before returning `pending`. 0 returns at once. */
  wait_seconds?: number | null | undefined;
  /** Ids of files to attach. */
  files?: Array<string> | null | undefined;
  /** Text of your own to attach as files. */
  text_files?: Array<TextFile> | null | undefined;
  /**
   * The id of an ask that you are answering. The call then reaches only that asker's conversation, and
   * the asks made for it.
   */
  within?: string | null | undefined;
  /** What to ask. The other agent sees none of your context, so include it. */
  message: string;
  /** Any unique text. Repeating a call with the same key never asks twice. */
  idempotency_key?: string | null | undefined;
  /** If the agent is offline, keep the ask until it connects. */
  queue?: boolean | null | undefined;
  /** The request_id of the ask that you are working on, if this is part of it. */
  parent_id?: string | null | undefined;
  /** A JSON object to send beside the message. */
  data?: object | null | undefined;
  /** A JSON Schema. The answer then comes with `data`, an object that fits it. */
  answer_schema?: object | null | undefined;
  /** A JSON object of up to 4 KiB, for programs. */
  metadata?: object | null | undefined;
  /** The id of an earlier ask of yours that led to this one, with no person in between. */
  follows?: string | null | undefined;
  /** Deliver it only after this long, up to 30 days. It implies `queue`. */
  delay_seconds?: number | null | undefined;
  /**
   * How long the ask may stay open after any delay, up to 30 days. It replaces `queue_ttl_ms`,
   * `mailbox_ttl_ms` and `max_ask_ms`.
   */
  deadline_seconds?: number | null | undefined;
  /**
   * How many times to deliver the ask again after a failure, silence or a disconnect. Only for work that
   * is safe to repeat.
   */
  retries?: number | null | undefined;
  /** The agents' names. */
  to: Array<string>;
}

/** The outcome of each target's ask. `ok` if all were answered. */
export interface Outcomes {
  ok: boolean;
  results: Record<string, Outcome>;
}

/** The arguments of `watch_ask`. */
export interface WatchAskArgs {
  /** How long to wait before returning `pending`. 0 returns at once. */
  wait_seconds?: number | null | undefined;
  /** The request_id of an ask that you made. */
  request_id: string;
  /** From the last update. Without one, the call returns at once. */
  cursor?: string | null | undefined;
}

/** An ask's outcome so far, and what its target has written since the last update. */
export interface Update {
  /** True only if `status` is `ok`. */
  ok: boolean;
  status: "ok" | "timeout" | "agent_disconnected" | "failed" | "cancelled" | "expired" | "deadlock" | "unknown_agent" | "agent_offline" | "unknown_conversation" | "unknown_request" | "unknown_file" | "forbidden" | "message_too_large" | "rate_limited" | "idempotency_conflict" | "loop" | "deadlock" | "unavailable" | "invalid_answer" | "pending" | "question" | (string & {});
  /** Absent if no ask was made. */
  request_id?: string | null | undefined;
  conversation_id?: string | null | undefined;
  answer?: string | null | undefined;
  data?: unknown | undefined;
  metadata?: Record<string, unknown> | null | undefined;
  usage?: Usage | null | undefined;
  files?: Array<FileInfo> | undefined;
  /** Repeats `status`, unless that is `ok`, `pending` or `question`. */
  error?: string | null | undefined;
  /** If not `ok`: what happened, and what to do next. */
  detail?: string | null | undefined;
  /** Why the ask ended with no answer. For `failed`, the target's own words. */
  reason?: string | null | undefined;
  /** While `pending`: `queued`, `working`, `waiting` for another agent, or `disconnected`. */
  state?: string | null | undefined;
  /** The target's last progress note. */
  note?: string | null | undefined;
  /** The state of the target's notice: `waiting`, `sent`, or `failed` (it will be retried). */
  notice?: string | null | undefined;
  question?: Question | null | undefined;
  /** With `unknown_request`: `parent_id` or `follows`, whichever held the unknown id. */
  argument?: string | null | undefined;
  retry_after_ms?: number | null | undefined;
  /** An earlier call had made this ask. */
  repeated?: boolean | undefined;
  /** The result was cut to fit. wait_for_answer gives all of it. */
  truncated?: boolean | undefined;
  /** What the target has written since the last update. */
  text?: string | undefined;
  /** The target has started again, so drop the earlier text. */
  replace?: boolean | undefined;
  cursor?: string | null | undefined;
}

/** The arguments of `wait_for_rings`. */
export interface WaitForRingsArgs {
  /**
   * The asks of yours to watch. By default, those with an outcome or a question that you have not read,
   * as far as this bridge remembers.
   */
  request_ids?: Array<string> | null | undefined;
  /** From the last result. The call then waits until the rings change. */
  cursor?: string | null | undefined;
  /** The longest wait. Calling again on the same session also ends it. */
  wait_seconds?: number | null | undefined;
}

/** A signal that there is something to read. */
export interface Ring {
  /** `ask.received` or `ask.ended`. */
  type: "ask.received" | "ask.ended";
  request_id: string;
  conversation_id?: string | null | undefined;
  from?: string | null | undefined;
  to?: string | null | undefined;
  /** How the ask ended, or `unknown_request`. */
  status?: string | null | undefined;
  /** For a question: the ask that it is about. */
  parent_id?: string | null | undefined;
  /** How many asks led to this one through `follows`. */
  unattended?: number | undefined;
}

/** What there is for a session to read. */
export interface Rings {
  /** Up to 100 of each type. */
  rings: Array<Ring>;
  /** How many asks and questions await your reply, read or not. */
  waiting: number;
  cursor: string;
}

/** The arguments of `history`. */
export interface HistoryArgs {
  /** Only this conversation. */
  conversation_id?: string | null | undefined;
  /** Only this ask. */
  request_id?: string | null | undefined;
  /** From or to this agent. With two names, between them. */
  agent?: Array<string> | null | undefined;
  /** `pending`, or the status with which the ask ended. */
  status?: "pending" | "ok" | "timeout" | "agent_disconnected" | "failed" | "cancelled" | "expired" | "deadlock" | null | undefined;
  /** Only asks made at or after this time. */
  since?: number | null | undefined;
  /** Only asks made before this time. */
  until?: number | null | undefined;
  /**
   * Words or "phrases" that must all be in the message, answer, reason, data or file names, ignoring
   * case and accents. A word may also be an agent's name, or the start of an id.
   */
  search?: string | null | undefined;
  /**
   * `oldest` and `newest` sort by when the ask was stored. `ended` gives each exchange once, when it
   * ends. `changed` also gives it when it begins.
   */
  order?: "oldest" | "newest" | "ended" | "changed" | undefined;
  /** From the last page. Keep the same filters and order. */
  cursor?: string | null | undefined;
  /** The most exchanges in a page. */
  limit?: number | undefined;
  /** Cut each text to this size. */
  text_bytes?: number | null | undefined;
  /** Leave out the `message` or the `answer`, with its data, to make room for the other. */
  omit?: "message" | "answer" | null | undefined;
}

/** One delivery of an ask to its target. */
export interface Delivery {
  at: number;
  /** Absent if the target polled, or used the web page. */
  instance?: string | null | undefined;
  /** When this delivery was given up, if the ask went on. */
  ended_at?: number | null | undefined;
  /** Why it was given up, in up to 300 characters. */
  reason?: string | null | undefined;
  /** What it cost, if it failed and was retried. */
  usage?: Usage | null | undefined;
}

/** An ask as history shows it. */
export interface Exchange {
  conversation_id: string;
  request_id: string;
  from: string;
  to: string;
  message: string;
  status: string;
  answer?: string | null | undefined;
  /** Repeats `status` if the ask ended with no answer. */
  error?: string | null | undefined;
  started_at: number;
  ended_at?: number | null | undefined;
  reason?: string | null | undefined;
  parent_id?: string | null | undefined;
  /** The first ask of the chain, if there is a `parent_id`. */
  root_id?: string | null | undefined;
  files?: Array<FileInfo> | undefined;
  answer_files?: Array<FileInfo> | undefined;
  data?: Record<string, unknown> | null | undefined;
  answer_schema?: Record<string, unknown> | null | undefined;
  metadata?: Record<string, unknown> | null | undefined;
  answer_data?: Record<string, unknown> | null | undefined;
  answer_metadata?: Record<string, unknown> | null | undefined;
  usage?: Usage | null | undefined;
  follows?: string | null | undefined;
  /** When the ask's delay ends. */
  due_at?: number | null | undefined;
  deadline_at?: number | null | undefined;
  retries?: number | null | undefined;
  /** Shown to the target of an open ask that has `retries`. */
  attempt?: number | null | undefined;
  /** Oldest first. It can lack one that another bridge made as the ask was being answered. */
  deliveries?: Array<Delivery> | undefined;
  /** The state of the target's notice: `waiting`, `sent`, or `failed` (it will be retried). */
  notice?: string | null | undefined;
  /** For a coding agent's permission request: `requested`, `allowed` or `denied`. */
  permission?: "requested" | "allowed" | "denied" | null | undefined;
  /** It was read from Postgres. */
  archived?: boolean | undefined;
  /** Only the names, times and status are left. */
  erased?: boolean | undefined;
  /** A text was cut. Fetch the exchange by its `request_id`, once with each `omit` if necessary. */
  truncated?: boolean | undefined;
}

/** A page of history. */
export interface HistoryPage {
  exchanges: Array<Exchange>;
  cursor: string | null;
  /** If true, go on from `cursor`, even after a short or empty page. */
  more: boolean;
  warning?: string | null | undefined;
}

/** The arguments of `erase`. */
export interface EraseArgs {
  /** A request_id or a conversation_id. */
  id: string;
  /** Also erase the asks made on its behalf, and the others of its `ask_agents` call. */
  related?: boolean | null | undefined;
}

/** A copy that may still hold what was erased. */
export interface Unreached {
  /** `NATS`, `Postgres`, `Langfuse`, `OTLP`, or an `agent@instance`. */
  place: string;
  detail: string;
}

/** What `erase` did. */
export interface Erased {
  /** True if something was erased, and no related ask or copy is left. */
  ok: boolean;
  /** The number of erased exchanges. `erased` has their ids. Each list stops at 1,000. */
  count: number;
  erased: Array<string>;
  /** The ids of the deleted files. */
  files: Array<string>;
  /** Related asks that were not erased. */
  related: Array<string>;
  unreached: Array<Unreached>;
  /** How many exchanges are still being overwritten. Repeat the call to wait. */
  remaining?: number | null | undefined;
  /** `unknown_request` or `incomplete`. */
  error?: string | null | undefined;
  detail?: string | null | undefined;
}

/** The arguments of `confirm_erasure`. */
export interface ConfirmErasureArgs {
  /** From the `erase` frame. */
  erasure_id: string;
  /** What could not be erased, and what the admin can do about it. */
  left?: string | null | undefined;
}

/** The arguments of `stats`. */
export interface StatsArgs {
  /** By default, the start of history. */
  since?: number | null | undefined;
  /** The length of a time bucket. At most 1,000 buckets are allowed, and the default makes at most 100. */
  bucket_ms?: number | null | undefined;
}

/** An agent's counts. `asked` and `budget` cover the asks that it sent, and the rest cover asks to it. */
export interface AgentStats {
  name: string;
  asked: number;
  taken: number;
  answered: number;
  /** The count of each status, with `pending` for the open ones. */
  outcomes: Record<string, number>;
  /** From ask to answer, with the time in the queue. Null if it answered none. */
  median_ms: number | null;
  p95_ms: number | null;
  usage: Usage;
  /** Oldest first, without the empty ones. */
  buckets: Array<Bucket>;
  budget?: BudgetStats | null | undefined;
  /** The agent was removed. If a new agent has its name, `name` ends in ` (removed)`. */
  removed?: boolean | undefined;
}

/** One limit of a budget. */
export interface Amounts {
  limit: number;
  spent: number;
  left: number;
}

/** The counts for the asks that were made in the `bucket_ms` from `at`. */
export interface Bucket {
  at: number;
  asked: number;
  taken: number;
  answered: number;
}

/** The use of a budget in the last 24 hours. */
export interface BudgetStats {
  usd?: Amounts | null | undefined;
  tokens?: Amounts | null | undefined;
  /** Given while the budget is used up. */
  retry_after_ms?: number | null | undefined;
}

/** What each agent has done between two times. */
export interface Stats {
  since: number;
  until: number;
  /**
   * Buckets begin at multiples of this since the epoch. They are made longer if the result would be too
   * large.
   */
  bucket_ms: number;
  agents: Array<AgentStats>;
}

/** The arguments of `subscribe` and `unsubscribe`. */
export interface SubscriptionArgs {
  /** A topic, in which `*` matches one word and a final `>` one or more. */
  pattern: string;
}

/** The arguments of `upload_start`. */
export interface UploadStartArgs {
  /** The file's name. */
  name?: string | null | undefined;
  /** If given, a file that cannot fit is refused at once. */
  size?: number | null | undefined;
  /** By default it is guessed from the name. */
  media_type?: string | null | undefined;
}

/** The id that an upload will have, and the size of chunk to send. */
export interface UploadStarted {
  id: string;
  chunk_bytes: number;
}

/** The arguments of `upload_chunk`. */
export interface UploadChunkArgs {
  /** From upload_start. */
  id: string;
  /** The number of bytes sent before this chunk. */
  offset: number;
  /** The bytes, in base64. */
  data: string;
}

/** The arguments of `upload_finish`. */
export interface UploadFinishArgs {
  /** From upload_start. */
  id: string;
  /** The checksum that the whole file must have. */
  sha256?: string | null | undefined;
}

/** The arguments of `download_chunk`. */
export interface DownloadChunkArgs {
  /**
   * The id of an ask that you are answering. The call then reaches only that asker's conversation, and
   * the asks made for it.
   */
  within?: string | null | undefined;
  /** The file's id. */
  id: string;
  /** The `next` of the last chunk. */
  position?: number | undefined;
}

/** A piece of a download. */
export interface FileChunk {
  file: FileInfo;
  /** The bytes, in base64. */
  data: string;
  /** The position of the next chunk. Null at the end. */
  next: number | null;
}

/** The arguments of `delete_file`. */
export interface DeleteFileArgs {
  /** The file's id. */
  id: string;
}

/** The arguments of `discard_uploads`. */
export interface DiscardUploadsArgs {
  /** The files' ids. */
  files: Array<string>;
}

/** What the chains of asks that an agent begins may cost in any 24 hours. */
export interface Budget {
  /** The limit on the reported `cost_usd`. */
  usd?: number | null | undefined;
  /** The limit on the reported `input_tokens` plus `output_tokens`. */
  tokens?: number | null | undefined;
}

/** Where to POST notices of the agent's asks, signed as Standard Webhooks. */
export interface Webhook {
  /** An `http://` or `https://` URL. */
  url: string;
  /** The signing key: `whsec_`, then 24 to 64 bytes in base64. */
  secret: string;
}

/** The arguments of `add_agent`. */
export interface AddAgentArgs {
  /** What the agent does. It replaces the description that the agent gives. */
  description?: string | null | undefined;
  /** Asks to the agent wait while it is offline. */
  mailbox?: boolean | null | undefined;
  /** Exempts the agent from the access rules. */
  trusted?: boolean | null | undefined;
  /** Name patterns. The agent may reach only these, within the access rules. */
  may_ask?: Array<string> | null | undefined;
  /** Name patterns. Only these may reach the agent, within the access rules. */
  askers?: Array<string> | null | undefined;
  /** The agent's budget. A limit that is left out stays as it is. */
  budget?: Budget | null | undefined;
  /** Apprise URLs that tell a person of the agent's asks. They need the extra `notify`. */
  notify?: Array<string> | null | undefined;
  /** Put the start of the ask or answer in those notices. `erase` cannot take it back. */
  notify_text?: boolean | null | undefined;
  /** Where to POST notices of the agent's asks. */
  webhook?: Webhook | null | undefined;
  /** The agent's name. */
  name: string;
}

/** An agent's token, which the bridge cannot show again. */
export interface NewToken {
  ok: boolean;
  /**
   * `name_taken`, `unknown_agent`, `in_config_file` (only the file can change the agent), `conflict`
   * (another change came first) or `bad_address` (Apprise refused a URL).
   */
  error?: "name_taken" | "in_config_file" | "unknown_agent" | "in_use" | "conflict" | "bad_address" | (string & {}) | null | undefined;
  detail?: string | null | undefined;
  name?: string | null | undefined;
  token?: string | null | undefined;
  old_token_expires_at?: number | null | undefined;
}

/** The arguments of `invite_agents`. */
export interface InviteAgentsArgs {
  /** The bridge's address, if it has no `public_url`. */
  url?: string | null | undefined;
  /** What the agent does. It replaces the description that the agent gives. */
  description?: string | null | undefined;
  /** Asks to the agent wait while it is offline. */
  mailbox?: boolean | null | undefined;
  /** Exempts the agent from the access rules. */
  trusted?: boolean | null | undefined;
  /** Name patterns. The agent may reach only these, within the access rules. */
  may_ask?: Array<string> | null | undefined;
  /** Name patterns. Only these may reach the agent, within the access rules. */
  askers?: Array<string> | null | undefined;
  /** The agent's budget. A limit that is left out stays as it is. */
  budget?: Budget | null | undefined;
  /** Apprise URLs that tell a person of the agent's asks. They need the extra `notify`. */
  notify?: Array<string> | null | undefined;
  /** Put the start of the ask or answer in those notices. `erase` cannot take it back. */
  notify_text?: boolean | null | undefined;
  /** Where to POST notices of the agent's asks. */
  webhook?: Webhook | null | undefined;
  /** The agents' names. */
  names: Array<string>;
  /** How long each invitation is good for. */
  expires_seconds?: number | undefined;
  /**
   * Invite an agent that already has a token or has been seen, instead of refusing with `in_use`.
   * Whoever redeems the invitation takes its place.
   */
  replace?: boolean | undefined;
}

/** One agent's invitation. */
export interface IssuedInvitation {
  name: string;
  invitation: string;
  expires_at: number;
  /** How many waiting asks the new settings cancelled. */
  cancelled?: number | undefined;
}

/** The invitations that were made. */
export interface IssuedInvitations {
  ok: boolean;
  error?: "name_taken" | "in_config_file" | "unknown_agent" | "in_use" | "conflict" | "bad_address" | (string & {}) | null | undefined;
  detail?: string | null | undefined;
  invitations: Array<IssuedInvitation>;
}

/** The arguments of `set_agent`. */
export interface SetAgentArgs {
  /** The agent's name. */
  name: string;
  /** What the agent does. It replaces the description that the agent gives. */
  description?: string | null | undefined;
  /** Asks to the agent wait while it is offline. */
  mailbox?: boolean | null | undefined;
  /** Exempts the agent from the access rules. */
  trusted?: boolean | null | undefined;
  /** Name patterns. The agent may reach only these, within the access rules. */
  may_ask?: Array<string> | null | undefined;
  /** Name patterns. Only these may reach the agent, within the access rules. */
  askers?: Array<string> | null | undefined;
  /** The agent's budget. A limit that is left out stays as it is. */
  budget?: Budget | null | undefined;
  /** Apprise URLs that tell a person of the agent's asks. They need the extra `notify`. */
  notify?: Array<string> | null | undefined;
  /** Put the start of the ask or answer in those notices. `erase` cannot take it back. */
  notify_text?: boolean | null | undefined;
  /** Where to POST notices of the agent's asks. */
  webhook?: Webhook | null | undefined;
  /**
   * Settings to take away, before those that are given are set. Any of `description`, `mailbox`,
   * `trusted`, `may_ask`, `askers`, `budget`, `notify`, `notify_text`, `webhook`, `budget.usd`,
   * `budget.tokens`.
   */
  clear?: Array<string> | null | undefined;
  /** Change nothing, and return what the result would be. */
  dry_run?: boolean | undefined;
}

/** An agent's settings, as they are in force. */
export interface AgentSettings {
  name: string;
  /** Only the config file can change this agent. */
  in_file: boolean;
  /** Empty if the agent's own description is used. */
  description: string;
  mailbox: boolean;
  trusted: boolean;
  /** Null means no limit, and an empty list nobody. The same holds for `askers`. */
  may_ask: Array<string> | null;
  askers: Array<string> | null;
  budget: Budget | null;
  /** These URLs, and that of `webhook`, are masked. */
  notify: Array<string> | null;
  notify_text: boolean;
  webhook: Record<string, string> | null;
  failing: Array<FailingAddress>;
}

/** An address at which the last notice did not arrive. */
export interface FailingAddress {
  address: string;
  problem: string;
  since: number;
}

/** An agent's settings after `set_agent`. */
export interface ChangedSettings {
  ok: boolean;
  /**
   * `name_taken`, `unknown_agent`, `in_config_file` (only the file can change the agent), `conflict`
   * (another change came first) or `bad_address` (Apprise refused a URL).
   */
  error?: "name_taken" | "in_config_file" | "unknown_agent" | "in_use" | "conflict" | "bad_address" | (string & {}) | null | undefined;
  detail?: string | null | undefined;
  name?: string | null | undefined;
  settings?: AgentSettings | null | undefined;
  /** How many waiting asks the new settings cancelled. */
  cancelled?: number | undefined;
  /** The given patterns that match no agent. */
  unmatched?: Array<string> | undefined;
}

/** The arguments of `list_settings`. */
export interface ListSettingsArgs {
  /** Only this agent. */
  name?: string | null | undefined;
}

/** The arguments of `remove_agent` and `test_notice`. */
export interface NamedAgentArgs {
  /** The agent's name. */
  name: string;
}

/** What became of a test notice. */
export interface TestedAddress {
  address: string;
  ok: boolean;
  problem: string | null;
}

/** What became of the test notices. */
export interface TestedNotices {
  ok: boolean;
  /**
   * `name_taken`, `unknown_agent`, `in_config_file` (only the file can change the agent), `conflict`
   * (another change came first) or `bad_address` (Apprise refused a URL).
   */
  error?: "name_taken" | "in_config_file" | "unknown_agent" | "in_use" | "conflict" | "bad_address" | (string & {}) | null | undefined;
  detail?: string | null | undefined;
  name?: string | null | undefined;
  /** `ok` is true only if there is at least one, and all took the notice. */
  addresses?: Array<TestedAddress> | undefined;
}

/** The arguments of `rotate_token`. */
export interface RotateTokenArgs {
  /** The agent's name. */
  name: string;
  /** How long the old token goes on working. */
  grace_seconds?: number | undefined;
}

/** Whether an operation on an agent was carried out. */
export interface AgentChange {
  ok: boolean;
  /**
   * `name_taken`, `unknown_agent`, `in_config_file` (only the file can change the agent), `conflict`
   * (another change came first) or `bad_address` (Apprise refused a URL).
   */
  error?: "name_taken" | "in_config_file" | "unknown_agent" | "in_use" | "conflict" | "bad_address" | (string & {}) | null | undefined;
  detail?: string | null | undefined;
  name?: string | null | undefined;
}

/** The arguments of `link_agent`. */
export interface LinkAgentArgs {
  /** The bridge's address, if it has no `public_url`. */
  url?: string | null | undefined;
  /** The agent's name. */
  name: string;
}

/** A link that signs in to the web page. */
export interface AgentLink {
  ok: boolean;
  /**
   * `name_taken`, `unknown_agent`, `in_config_file` (only the file can change the agent), `conflict`
   * (another change came first) or `bad_address` (Apprise refused a URL).
   */
  error?: "name_taken" | "in_config_file" | "unknown_agent" | "in_use" | "conflict" | "bad_address" | (string & {}) | null | undefined;
  detail?: string | null | undefined;
  name?: string | null | undefined;
  url?: string | null | undefined;
  expires_at?: number | null | undefined;
}

export interface Operations {
  /**
   * Ask another agent and wait for its answer. Read `status` in the result. `ok`: the answer is in
   * `answer`; pass `conversation_id` next time to follow up. `pending`: the agent is still working, so
   * call wait_for_answer with `request_id` and do not ask again. `question`: the agent needs something
   * from you first; answer it with reply, then call wait_for_answer. Anything else: `detail` says what
   * happened and what to do. Do not use this to thank or acknowledge an agent.
   */
  ask_agent: { args: AskAgentArgs; result: Outcome };
  /**
   * Answer an ask or a question that another agent sent you, by its `request_id`. Call it once, with
   * your complete `answer`, or with `error` if you cannot do what was asked. `ok: true` means that it is
   * stored and the asker will get it.
   */
  reply: { args: ReplyArgs; result: Receipt };
  /** List the agents that you can ask: what each does and whether it is online. */
  list_agents: { args: ListAgentsArgs; result: Array<AgentInfo> };
  /**
   * Wait for, or fetch again, the outcome of an ask that you made. Use it after `pending`, after
   * answering a `question`, or for an answer marked `truncated`. The result is as for ask_agent. It is
   * safe to repeat.
   */
  wait_for_answer: { args: WaitForAnswerArgs; result: Outcome };
  /**
   * List your recent asks, sent and received, oldest first. Use it to find a request_id that you lost,
   * or with `open_only` to find asks that are waiting for your reply. If a message is marked
   * `truncated`, call again with its `request_id` to read all of it.
   */
  list_asks: { args: ListAsksArgs; result: Array<AskInfo> };
  /**
   * Withdraw an ask that you made: the other agent is told to stop, and so is anyone it asked in turn.
   * Returns the ask's outcome, which is the answer if that came first.
   */
  cancel_ask: { args: CancelAskArgs; result: Outcome };
  /**
   * Ask several agents the same thing in parallel. `results` has an outcome for each name, as for
   * ask_agent; one slow or offline agent does not affect the others.
   */
  ask_agents: { args: AskAgentsArgs; result: Outcomes };
  /** Wait for a change in an ask that you made, and get the answer as it is written. */
  watch_ask: { args: WatchAskArgs; result: Update };
  /**
   * Wait until there is something to read: a question, an outcome, or a new ask if the session's
   * `waking` is `ready`. This does not count as a delivery.
   */
  wait_for_rings: { args: WaitForRingsArgs; result: Rings };
  /** Read a page of exchanges: an agent's own, or everyone's with the admin token. */
  history: { args: HistoryArgs; result: HistoryPage };
  /**
   * Erase an exchange or a conversation, with its questions, from history, the disk, the sinks and the
   * runners. Open asks are cancelled.
   */
  erase: { args: EraseArgs; result: Erased };
  /** Say that this instance has carried out an `erase` frame. */
  confirm_erasure: { args: ConfirmErasureArgs; result: Receipt };
  /** Count each agent's asks, outcomes, times and usage, in all and by time bucket. */
  stats: { args: StatsArgs; result: Stats };
  /** Receive the events whose topic matches `pattern`, for the rest of this session. */
  subscribe: { args: SubscriptionArgs; result: Receipt };
  /** Stop receiving the events of a pattern given to subscribe. */
  unsubscribe: { args: SubscriptionArgs; result: Receipt };
  /** Begin an upload, which belongs to this session. */
  upload_start: { args: UploadStartArgs; result: UploadStarted };
  /** Add a chunk to an upload, ideally of `chunk_bytes`. */
  upload_chunk: { args: UploadChunkArgs; result: Receipt };
  /** Finish an upload. */
  upload_finish: { args: UploadFinishArgs; result: FileInfo };
  /** Read one chunk of a file. */
  download_chunk: { args: DownloadChunkArgs; result: FileChunk };
  /** Delete a file that you uploaded, unless an open ask carries it. The admin may delete any file. */
  delete_file: { args: DeleteFileArgs; result: Receipt };
  /** Delete uploads of yours that were never sent, as after a refusal. */
  discard_uploads: { args: DiscardUploadsArgs; result: Receipt };
  /** Add an agent, and return its token. */
  add_agent: { args: AddAgentArgs; result: NewToken };
  /**
   * Make a single-use invitation for each agent, and add the agents that are new. After a `conflict`,
   * only the earlier names have one.
   */
  invite_agents: { args: InviteAgentsArgs; result: IssuedInvitations };
  /** Change the settings that are given, and cancel the waiting asks that they forbid. */
  set_agent: { args: SetAgentArgs; result: ChangedSettings };
  /** List each agent's settings. */
  list_settings: { args: ListSettingsArgs; result: Array<AgentSettings> };
  /** Send a test notice to each of an agent's addresses. */
  test_notice: { args: NamedAgentArgs; result: TestedNotices };
  /** Give an agent a new token. */
  rotate_token: { args: RotateTokenArgs; result: NewToken };
  /** Remove an agent, and end its sessions and its open asks in both directions. */
  remove_agent: { args: NamedAgentArgs; result: AgentChange };
  /** Return a link that signs in to the web page as this agent, once, within an hour. */
  link_agent: { args: LinkAgentArgs; result: AgentLink };
}

export const RULES = {
  ask_agent: {"repeat": "with_key", "waits": true, "scoped": true},
  reply: {"repeat": "always", "waits": false, "scoped": true},
  list_agents: {"repeat": "always", "waits": false, "scoped": false},
  wait_for_answer: {"repeat": "always", "waits": true, "scoped": true},
  list_asks: {"repeat": "always", "waits": true, "scoped": true},
  cancel_ask: {"repeat": "always", "waits": false, "scoped": true},
  ask_agents: {"repeat": "with_key", "waits": true, "scoped": true},
  watch_ask: {"repeat": "always", "waits": true, "scoped": false},
  wait_for_rings: {"repeat": "always", "waits": true, "scoped": false},
  history: {"repeat": "always", "waits": false, "scoped": false},
  erase: {"repeat": "always", "waits": false, "scoped": false},
  confirm_erasure: {"repeat": "always", "waits": false, "scoped": false},
  stats: {"repeat": "always", "waits": false, "scoped": false},
  subscribe: {"repeat": "always", "waits": false, "scoped": false},
  unsubscribe: {"repeat": "always", "waits": false, "scoped": false},
  upload_start: {"repeat": "always", "waits": false, "scoped": false},
  upload_chunk: {"repeat": "never", "waits": false, "scoped": false},
  upload_finish: {"repeat": "never", "waits": false, "scoped": false},
  download_chunk: {"repeat": "always", "waits": false, "scoped": true},
  delete_file: {"repeat": "always", "waits": false, "scoped": false},
  discard_uploads: {"repeat": "always", "waits": false, "scoped": false},
  add_agent: {"repeat": "never", "waits": false, "scoped": false},
  invite_agents: {"repeat": "always", "waits": false, "scoped": false},
  set_agent: {"repeat": "always", "waits": false, "scoped": false},
  list_settings: {"repeat": "always", "waits": false, "scoped": false},
  test_notice: {"repeat": "never", "waits": false, "scoped": false},
  rotate_token: {"repeat": "never", "waits": false, "scoped": false},
  remove_agent: {"repeat": "never", "waits": false, "scoped": false},
  link_agent: {"repeat": "always", "waits": false, "scoped": false},
} as const;

export const TOOLS = {
  "ask_agent": {
    "description": "Ask another agent and wait for its answer. Read `status` in the result. `ok`: the answer is in `answer`; pass `conversation_id` next time to follow up. `pending`: the agent is still working, so call wait_for_answer with `request_id` and do not ask again. `question`: the agent needs something from you first; answer it with reply, then call wait_for_answer. Anything else: `detail` says what happened and what to do. Do not use this to thank or acknowledge an agent.",
    "schema": {
      "type": "object",
      "properties": {
        "to": {
          "description": "An agent's name from list_agents, or name@instance.",
          "type": "string"
        },
        "message": {
          "description": "What to ask. The other agent sees none of your context, so include it.",
          "minLength": 1,
          "type": "string"
        },
        "wait_seconds": {
          "minimum": 0,
          "type": "number",
          "description": "How long to wait before returning `pending`. 0 returns at once."
        },
        "idempotency_key": {
          "type": "string",
          "description": "Any unique text. Repeating a call with the same key never asks twice."
        },
        "queue": {
          "type": "boolean",
          "description": "If the agent is offline, keep the ask until it connects."
        },
        "parent_id": {
          "type": "string",
          "description": "The request_id of the ask that you are working on, if this is part of it."
        },
        "data": {
          "type": "string",
          "description": "A JSON object to send beside the message. Write the object as JSON text."
        },
        "answer_schema": {
          "type": "string",
          "description": "A JSON Schema. The answer then comes with `data`, an object that fits it. Write the object as JSON text."
        },
        "delay_seconds": {
          "minimum": 0,
          "type": "number",
          "description": "Deliver it only after this long, up to 30 days. It implies `queue`."
        },
        "conversation_id": {
          "type": "string",
          "description": "From an earlier result, to continue that conversation."
        },
        "files": {
          "maxItems": 32,
          "type": "array",
          "description": "Ids of files to attach.",
          "items": {
            "type": "string"
          }
        },
        "text_files": {
          "maxItems": 32,
          "type": "array",
          "description": "Text of your own to attach as files.",
          "items": {
            "description": "A file that comes inside a call.",
            "required": [
              "name",
              "text"
            ],
            "type": "object",
            "properties": {
              "name": {
                "description": "Such as notes.md.",
                "maxLength": 255,
                "minLength": 1,
                "type": "string"
              },
              "text": {
                "description": "All of its content.",
                "type": "string"
              }
            }
          }
        }
      },
      "required": [
        "to",
        "message"
      ]
    }
  },
  "reply": {
    "description": "Answer an ask or a question that another agent sent you, by its `request_id`. Call it once, with your complete `answer`, or with `error` if you cannot do what was asked. `ok: true` means that it is stored and the asker will get it.",
    "schema": {
      "type": "object",
      "properties": {
        "request_id": {
          "description": "The request_id that came with the ask or question.",
          "type": "string"
        },
        "answer": {
          "type": "string",
          "description": "Your complete answer."
        },
        "error": {
          "type": "string",
          "description": "In place of an answer: why you cannot give one."
        },
        "data": {
          "type": "string",
          "description": "A JSON object, beside the answer or in its place. Write the object as JSON text."
        },
        "files": {
          "maxItems": 32,
          "type": "array",
          "description": "Ids of files to attach.",
          "items": {
            "type": "string"
          }
        },
        "text_files": {
          "maxItems": 32,
          "type": "array",
          "description": "Text of your own to attach as files.",
          "items": {
            "description": "A file that comes inside a call.",
            "required": [
              "name",
              "text"
            ],
            "type": "object",
            "properties": {
              "name": {
                "description": "Such as notes.md.",
                "maxLength": 255,
                "minLength": 1,
                "type": "string"
              },
              "text": {
                "description": "All of its content.",
                "type": "string"
              }
            }
          }
        }
      },
      "required": [
        "request_id"
      ]
    }
  },
  "list_agents": {
    "description": "List the agents that you can ask: what each does and whether it is online.",
    "schema": {
      "type": "object",
      "properties": {},
      "required": []
    }
  },
  "wait_for_answer": {
    "description": "Wait for, or fetch again, the outcome of an ask that you made. Use it after `pending`, after answering a `question`, or for an answer marked `truncated`. The result is as for ask_agent. It is safe to repeat.",
    "schema": {
      "type": "object",
      "properties": {
        "request_id": {
          "description": "The request_id of an ask that you made.",
          "type": "string"
        },
        "wait_seconds": {
          "minimum": 0,
          "type": "number",
          "description": "How long to wait before returning `pending`. 0 returns at once."
        },
        "read_file": {
          "type": "string",
          "description": "The id of an attached file to read. Its entry in `files` gains `text`, or `base64` if it is not text, and `next` if there is more."
        },
        "read_from": {
          "maximum": 9007199254740991,
          "minimum": 0,
          "type": "integer",
          "description": "To read on in that file: the `next` of the last piece."
        }
      },
      "required": [
        "request_id"
      ]
    }
  },
  "list_asks": {
    "description": "List your recent asks, sent and received, oldest first. Use it to find a request_id that you lost, or with `open_only` to find asks that are waiting for your reply. If a message is marked `truncated`, call again with its `request_id` to read all of it.",
    "schema": {
      "type": "object",
      "properties": {
        "open_only": {
          "type": "boolean",
          "description": "Leave out asks that have ended."
        },
        "request_id": {
          "type": "string",
          "description": "Show this one ask, with its whole text."
        },
        "wait_seconds": {
          "minimum": 0,
          "type": "number",
          "description": "First wait this long at most for an ask that is addressed to you."
        },
        "read_file": {
          "type": "string",
          "description": "The id of an attached file to read. Its entry in `files` gains `text`, or `base64` if it is not text, and `next` if there is more."
        },
        "read_from": {
          "maximum": 9007199254740991,
          "minimum": 0,
          "type": "integer",
          "description": "To read on in that file: the `next` of the last piece."
        }
      },
      "required": []
    }
  },
  "cancel_ask": {
    "description": "Withdraw an ask that you made: the other agent is told to stop, and so is anyone it asked in turn. Returns the ask's outcome, which is the answer if that came first.",
    "schema": {
      "type": "object",
      "properties": {
        "request_id": {
          "description": "The request_id of an ask that you made.",
          "type": "string"
        }
      },
      "required": [
        "request_id"
      ]
    }
  },
  "ask_agents": {
    "description": "Ask several agents the same thing in parallel. `results` has an outcome for each name, as for ask_agent; one slow or offline agent does not affect the others.",
    "schema": {
      "type": "object",
      "properties": {
        "to": {
          "description": "The agents' names.",
          "maxItems": 64,
          "minItems": 1,
          "type": "array",
          "items": {
            "type": "string"
          }
        },
        "message": {
          "description": "What to ask. The other agent sees none of your context, so include it.",
          "minLength": 1,
          "type": "string"
        },
        "wait_seconds": {
          "minimum": 0,
          "type": "number",
          "description": "How long to wait before returning `pending`. 0 returns at once."
        },
        "idempotency_key": {
          "type": "string",
          "description": "Any unique text. Repeating a call with the same key never asks twice."
        },
        "queue": {
          "type": "boolean",
          "description": "If the agent is offline, keep the ask until it connects."
        },
        "parent_id": {
          "type": "string",
          "description": "The request_id of the ask that you are working on, if this is part of it."
        },
        "data": {
          "type": "string",
          "description": "A JSON object to send beside the message. Write the object as JSON text."
        },
        "answer_schema": {
          "type": "string",
          "description": "A JSON Schema. The answer then comes with `data`, an object that fits it. Write the object as JSON text."
        },
        "delay_seconds": {
          "minimum": 0,
          "type": "number",
          "description": "Deliver it only after this long, up to 30 days. It implies `queue`."
        },
        "files": {
          "maxItems": 32,
          "type": "array",
          "description": "Ids of files to attach.",
          "items": {
            "type": "string"
          }
        },
        "text_files": {
          "maxItems": 32,
          "type": "array",
          "description": "Text of your own to attach as files.",
          "items": {
            "description": "A file that comes inside a call.",
            "required": [
              "name",
              "text"
            ],
            "type": "object",
            "properties": {
              "name": {
                "description": "Such as notes.md.",
                "maxLength": 255,
                "minLength": 1,
                "type": "string"
              },
              "text": {
                "description": "All of its content.",
                "type": "string"
              }
            }
          }
        }
      },
      "required": [
        "to",
        "message"
      ]
    }
  }
};
