import type { Committed, Observed, Observer } from "./observer.ts";

/** Saves what the source has said, once the kernel has it. */
export class SavedStateRecorder implements Observer {
  constructor(private readonly agent: Observed) {}

  committed(commit: Committed): void {
    if (commit.scope !== "adopted" && commit.confirmed) {
      this.agent.checkpoint.record(commit.confirmed);
    }
  }

  tick(): void {
    const { source } = this.agent.view();
    this.agent.checkpoint.noteContact(source?.connected ?? false, source?.lastContact);
  }
}
