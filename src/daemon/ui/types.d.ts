// The API's replies, as far as the dashboard reads them.

type Child = Node | string | number | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined>;
type View = (query: URLSearchParams, jobs: Job[], id: string) => Promise<Child>;

interface Failure {
  cause: string;
  outcome: string | null;
  hint: string | null;
}

interface Package {
  job: string;
  number: number;
  failed_table: string | null;
}

interface Job {
  job: string;
  trigger: string;
  health: string;
  state: string;
  is_paused: boolean;
  failures: number;
  run: { started_at: string; done_bytes: number; total_bytes: number } | null;
  next_tick: string | null;
  retry_at: string | null;
  last_scan: string | null;
  last_success: string | null;
  packages: Package[];
  files_waiting: number;
  waiting: [string, string][];
  file_error: Failure | null;
}

interface Bar {
  run_id: string;
  status: string;
  seconds: number;
  rows: number;
}

interface Interval {
  started_at: string;
  ended_at: string;
}

interface Step extends Interval {
  stage: string;
  subject: string | null;
  error: string | null;
}

interface Commit {
  name: string;
  output: string;
  write_disposition: string;
  rows: number;
  bytes: number;
  version: number;
  changes: Record<string, number> | null;
  added_columns: { name: string; data_type: string }[];
}

interface Read {
  name: string;
  file_count: number;
  files: string[];
  bad_files: string[];
  bytes: number;
  rows: number;
  discarded_rows: number;
  skipped_by_cursor: number;
  filtered: number;
  cursor: { column: string; from: string | null; to: string } | null;
}

interface Run extends Interval {
  job: string;
  run_id: string;
  trigger: string;
  status: string;
  summary: string;
  remarks: string[];
  package: number | null;
  parent: { namespace: string | null; job: string; run_id: string } | null;
  steps: Step[];
  resources: Read[];
  tables: Commit[];
  error: Failure | null;
}

interface Load {
  output: string;
  label: string;
  job: string;
  run_id: string;
  version: number;
  time: string;
}

interface SchemaChange {
  name: string;
  data_type: string;
  sources: string[];
  load: Load | null;
}

interface Flow {
  job: string;
  input: string;
  output: string;
}
