/** Counters, gauges and histograms as plain numbers, in the shape that prom-client formats. */

export interface Sample {
  readonly metricName?: string;
  readonly labels: Readonly<Record<string, string | number>>;
  readonly value: number;
}

export interface MetricFamily {
  readonly name: string;
  readonly type: "counter" | "gauge" | "histogram";
  readonly help: string;
  readonly values: readonly Sample[];
}

export function single(value: number | undefined): Sample[] {
  return value === undefined ? [] : [{ labels: {}, value }];
}

/** A number for each value of one label. */
export class Numbers {
  readonly #values = new Map<string, number>();

  constructor(private readonly label: string, startAtZero: readonly string[] = []) {
    for (const labelValue of startAtZero) this.set(labelValue, 0);
  }

  add(labelValue: string, amount = 1): void {
    this.set(labelValue, (this.#values.get(labelValue) ?? 0) + amount);
  }

  set(labelValue: string, value: number): void {
    this.#values.set(labelValue, value);
  }

  samples(): Sample[] {
    return Array.from(this.#values, ([key, value]) => ({ labels: { [this.label]: key }, value }));
  }
}

/** A histogram for each value of one label. */
export class Histograms {
  readonly #series = new Map<string, { counts: number[]; sum: number }>();
  readonly #bounds: readonly number[];

  constructor(private readonly label: string, bounds: readonly number[]) {
    this.#bounds = [...bounds, Infinity];
  }

  observe(labelValue: string, value: number): void {
    let series = this.#series.get(labelValue);
    if (!series) {
      series = { counts: this.#bounds.map(() => 0), sum: 0 };
      this.#series.set(labelValue, series);
    }
    series.counts[this.#bounds.findIndex((bound) => value <= bound)]++;
    series.sum += value;
  }

  samples(name: string): Sample[] {
    return [...this.#series].flatMap(([labelValue, { counts, sum }]) => {
      const labels = { [this.label]: labelValue };
      let total = 0;
      const buckets = this.#bounds.map((bound, i) => ({
        metricName: `${name}_bucket`,
        labels: { ...labels, le: bound === Infinity ? "+Inf" : bound },
        value: total += counts[i],
      }));
      return [
        ...buckets,
        { metricName: `${name}_sum`, labels, value: sum },
        { metricName: `${name}_count`, labels, value: total },
      ];
    });
  }
}
