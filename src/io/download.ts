// What passes between a source and the threads that download for it.

/** A single GET. It is plain data, so it can be handed to a thread. */
export interface HttpRequest {
  readonly url: string;
  readonly headers: Readonly<Record<string, string | undefined>>;
  readonly proxy: string | undefined;
  /** How long the server may stay silent. */
  readonly stallMs: number;
  /** Whether its origin has answered before. */
  readonly hasAnswered: boolean;
}

export interface FailureDetails {
  /** Whether another attempt may go better. */
  readonly transient?: boolean;
  /** How long the server asked to be left alone. */
  readonly waitMs?: number;
  readonly remedy?: string;
}

/** Why one attempt failed. */
export interface FailureData {
  readonly message: string;
  readonly details: FailureDetails;
}

/** An answer that another thread has received, with the first `bytes` of its body in their place already. */
export interface Delivery {
  readonly statusCode: number;
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  readonly bytes: number;
  /** Why the body went no further. */
  readonly failure?: FailureData;
}

export interface Download {
  readonly request: HttpRequest;
  /** In shared memory. */
  readonly target: Uint8Array;
}

export interface Downloaders {
  /** After an abort, the target may be written to until `close` has resolved. */
  download(download: Download, signal: AbortSignal): Promise<Delivery>;
  /** Ends the threads with their connections. Unfinished downloads are rejected as `interrupted`. */
  close(): Promise<void>;
}
