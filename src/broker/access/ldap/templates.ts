// Puts a user's name into a DN or a filter, where it must stay text.

export const USERNAME = '{username}';

/** RFC 4514, section 2.4. */
export function fillDn(template: string, username: string): string {
  return template.replaceAll(USERNAME, () => username.replaceAll(/["+,;<=>\\\0]|^[ #]| $/g, inHex));
}

/** RFC 4515, section 3. One pass fills both variables, so a name cannot bring in a variable of its own. */
export function fillFilter(template: string, values: { username: string; dn: string }): string {
  return template.replaceAll(/\{(username|dn)}/g, (_, variable: keyof typeof values) =>
    values[variable].replaceAll(/[()*\\\0]/g, inHex),
  );
}

function inHex(character: string): string {
  return `\\${Buffer.from(character).toString('hex')}`;
}
