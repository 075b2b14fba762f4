/**
 * Counters, gauges and histograms, and Prometheus's text format for them. prom-client is not used,
 * since loading it takes 9 MB and its default metrics run timers in an idle agent.
 */

export interface Sample {
  readonly metricName?: string;
  readonly labels?: Readonly<Record<string, string | number>>;
  readonly value: number;
}

type Type = "counter" | "gauge" | "histogram";

/** A bare number is a sample with no labels, and undefined is no sample. */
type Value = Sample[] | number | undefined;

interface Metric<Input> {
  readonly type: Type;
  readonly name: string;
  readonly help: string;
  read(input: Input): Value | Promise<Value>;
}

/** Each part of the agent adds its own metrics. `Input` is made once for each scrape. */
export class Registry<Input = unknown> {
  readonly #metrics: Metric<Input>[] = [];

  /** With a label, the counter starts at 0 for each of `values`, so that a rate can be taken. */
  counter(name: string, help: string, label?: string, values?: readonly string[]): Series {
    return this.#kept("counter", name, help, new Series(label, values));
  }

  gauge(name: string, help: string, label?: string): Series {
    return this.#kept("gauge", name, help, new Series(label));
  }

  histogram(name: string, help: string, bounds: readonly number[]): Histogram {
    return this.#kept("histogram", name, help, new Histogram(name, bounds));
  }

  /** Adds a metric that is cheaper to work out at a scrape than to keep current. */
  read(type: Type, name: string, help: string, read: Metric<Input>["read"]): void {
    this.#metrics.push({ type, name, help, read });
  }

  async scrape(input: Input): Promise<string> {
    const values = await Promise.all(this.#metrics.map((metric) => metric.read(input)));
    return this.#metrics.map(({ type, name, help }, i) => {
      const samples = typeof values[i] === "number" ? [{ value: values[i] }] : values[i] ?? [];
      const lines = samples.map((sample) => `${formatSample(name, sample)}\n`).join("");
      return `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n${lines}`;
    }).join("\n");
  }

  #kept<Kept extends { samples(): Sample[] }>(
    type: Type,
    name: string,
    help: string,
    kept: Kept,
  ): Kept {
    this.read(type, name, help, () => kept.samples());
    return kept;
  }
}

/** A registry, as seen by a part whose metrics need no input. */
export type MetricSink = Pick<Registry, "counter" | "gauge" | "histogram" | "read">;

function formatSample(name: string, { metricName = name, labels = {}, value }: Sample): string {
  const escape = (text: string): string => text.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n");
  const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escape(String(text))}"`);
  const number = String(value).replace(/^Infinity/, "+Inf").replace("-Infinity", "-Inf");
  return `${metricName}${pairs.length ? `{${pairs.join(",")}}` : ""} ${number}`;
}

/**
 * Counts `found` by value. Each of `values` gets a sample, so that an alert can tell 0 from a dead
 * agent.
 */
export function tally(
  label: string,
  values: readonly string[],
  found: readonly string[],
): Sample[] {
  return values.map((each) => ({
    labels: { [label]: each },
    value: found.filter((one) => one === each).length,
  }));
}

/**
 * A counter or a gauge. It has a number for each value of one label or, with no label, just one.
 */
export class Series {
  readonly #values = new Map<string, number>();

  constructor(
    private readonly label?: string,
    startAtZero: readonly string[] = label ? [] : [""],
  ) {
    for (const labelValue of startAtZero) this.set(0, labelValue);
  }

  add(amount: number, labelValue = ""): void {
    this.set((this.#values.get(labelValue) ?? 0) + amount, labelValue);
  }

  set(value: number, labelValue = ""): void {
    this.#values.set(labelValue, value);
  }

  samples(): Sample[] {
    const { label } = this;
    return Array.from(
      this.#values,
      ([key, value]) => ({ labels: label ? { [label]: key } : {}, value }),
    );
  }
}

/** A histogram with one series for each address family. */
export class Histogram {
  readonly #series = new Map<string, { counts: number[]; sum: number }>();

  /** The last of `bounds` is Infinity. */
  constructor(private readonly name: string, private readonly bounds: readonly number[]) {}

  observe(value: number, family: string): void {
    const series = this.#series.get(family) ?? { counts: this.bounds.map(() => 0), sum: 0 };
    this.#series.set(family, series);
    series.counts[this.bounds.findIndex((bound) => value <= bound)]++;
    series.sum += value;
  }

  samples(): Sample[] {
    return [...this.#series].flatMap(([family, { counts, sum }]) => {
      const labels = { ip_family: family };
      let total = 0;
      const buckets = this.bounds.map((bound, i) => ({
        metricName: `${this.name}_bucket`,
        labels: { ...labels, le: bound === Infinity ? "+Inf" : bound },
        value: total += counts[i],
      }));
      return [
        ...buckets,
        { metricName: `${this.name}_sum`, labels, value: sum },
        { metricName: `${this.name}_count`, labels, value: total },
      ];
    });
  }
}
