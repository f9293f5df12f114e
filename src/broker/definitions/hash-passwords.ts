import { hashPassword, isPassword, type PasswordHash } from '../access/passwords.ts';
import type { Users } from '../access/users.ts';
import type { DefinitionsDocument } from './document.ts';

/** A checked document with a hash in place of each plain password, so that the document can be stored. */
export async function hashPasswords(
  document: DefinitionsDocument,
  live: Users,
): Promise<DefinitionsDocument> {
  // An entry may be repeated, and the repeats must stay equal.
  const hashes = new Map<string, PasswordHash>();
  for (const { name, password } of document.users) {
    if (!password || hashes.has(name)) continue;
    // A new hash of the same password would end the user's tokens.
    const current = live.get(name)?.password;
    const isSame = current !== undefined && (await isPassword(password, current));
    hashes.set(name, isSame ? current : await hashPassword(password));
  }
  const users = document.users.map((user) => {
    const hashed = hashes.get(user.name);
    if (hashed === undefined) return user;
    return { ...user, password: undefined, password_hash: hashed.hash, hashing_algorithm: hashed.algorithm };
  });
  return { ...document, users };
}
