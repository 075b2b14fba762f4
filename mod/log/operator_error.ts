/** A failure that the operator can fix. It is shown as its message and fix, with no stack. */
export class OperatorError extends Error {
  readonly fix: string;
  /** 2 is for bad configuration or usage, which a restart cannot cure; 1 is for the rest. */
  readonly exitStatus: 1 | 2;

  constructor(message: string, options: { fix: string; exitStatus?: 1 | 2; cause?: unknown }) {
    super(message, { cause: options.cause });
    this.fix = options.fix;
    this.exitStatus = options.exitStatus ?? 1;
  }
}

/** An error in what the operator gave: flags, files or manifests. */
export function configError(message: string, fix: string, cause?: unknown): OperatorError {
  return new OperatorError(message, { fix, exitStatus: 2, cause });
}

/** Any thrown value as a sentence, with its fix where it has one. */
export function describeError(error: unknown): string {
  if (error instanceof OperatorError) return `${error.message}. ${error.fix}`;
  return error instanceof Error ? error.message : String(error);
}
