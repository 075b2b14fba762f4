/** A failure that the operator can mend. It is shown as its message and mend, with no stack. */
export class OperatorError extends Error {
  readonly mend: string;
  /** 2 is for bad configuration or usage, which a restart cannot cure; 1 is for the rest. */
  readonly exitStatus: 1 | 2;

  constructor(message: string, options: { mend: string; exitStatus?: 1 | 2; cause?: unknown }) {
    super(message, { cause: options.cause });
    this.mend = options.mend;
    this.exitStatus = options.exitStatus ?? 1;
  }
}

/** For what the operator gave: flags, files and manifests. */
export function configError(message: string, mend: string, cause?: unknown): OperatorError {
  return new OperatorError(message, { mend, exitStatus: 2, cause });
}

/** Any thrown value as a sentence, with its mend where it has one. */
export function describeError(error: unknown): string {
  if (error instanceof OperatorError) return `${error.message}. ${error.mend}`;
  return error instanceof Error ? error.message : String(error);
}
