// Makes the files that src/http/console.ts serves.
import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'rolldown';

const SOURCE = 'src/console';

const read = (...path) => readFileSync(join(...path), 'utf8');

export async function bundleConsole(folder) {
  const { output } = await build({
    input: join(SOURCE, 'main.tsx'),
    tsconfig: join(SOURCE, 'tsconfig.json'),
    platform: 'browser',
    output: { file: join(folder, 'console.js'), minify: true, postBanner: '/* Notices: licenses.txt */' },
  });
  const sheets = readdirSync(join(SOURCE, 'styles')).map((name) => read(SOURCE, 'styles', name));
  writeFileSync(
    join(folder, 'console.css'),
    [read('node_modules/uplot/dist/uPlot.min.css'), ...sheets].join('\n'),
  );
  for (const name of ['index.html', 'icon.svg']) cpSync(join(SOURCE, name), join(folder, name));

  const packages = output[0].moduleIds.flatMap((id) => /.*node_modules[\\/][^\\/]+/.exec(id) ?? []);
  const notices = [...new Set(packages)].sort().map((root) => {
    const { name, version } = JSON.parse(read(root, 'package.json'));
    const license = readdirSync(root).find((file) => file.startsWith('LICENSE'));
    return `${name} ${version}\n\n${read(root, license).trim()}\n`;
  });
  writeFileSync(join(folder, 'licenses.txt'), notices.join('\n\n'));
}
