// Writes the packets that the broker sends, apart from PUBLISH and its acknowledgements, which the door writes in place.
import { Packet, PacketWriter, Reason, Version } from './packets.ts';
import { encodeProperties, NO_PROPERTIES, type Properties } from './properties.ts';

export const PINGRESP: Buffer = Buffer.of(Packet.pingresp, 0);

/** The return codes of a CONNACK before version 5. For any other failure the broker just closes the connection. */
const RETURN_CODES: Partial<Record<number, number>> = {
  [Reason.success]: 0,
  [Reason.unsupportedVersion]: 1,
  [Reason.invalidClientId]: 2,
  [Reason.serverUnavailable]: 3,
  [Reason.quotaExceeded]: 3,
  [Reason.badCredentials]: 4,
  [Reason.notAuthorized]: 5,
};

/** Gives `undefined` if the version has no code for the reason. */
export function connack(
  version: Version,
  reason: number,
  properties: Readonly<Properties>,
  isSessionPresent = false,
): Buffer | undefined {
  const code = version === Version.v5 ? reason : RETURN_CODES[reason];
  if (code === undefined) return undefined;
  const writer = new PacketWriter().u8(Number(isSessionPresent && version !== Version.v31)).u8(code);
  return withProperties(writer, version, properties).packet(Packet.connack);
}

export function suback(version: Version, packetId: number, reasons: readonly number[]): Buffer {
  const writer = withProperties(new PacketWriter().u16(packetId), version, NO_PROPERTIES);
  for (const reason of reasons)
    writer.u8(version === Version.v5 ? reason : Math.min(reason, Reason.unspecifiedError));
  return writer.packet(Packet.suback);
}

export function unsuback(version: Version, packetId: number, reasons: readonly number[]): Buffer {
  const writer = withProperties(new PacketWriter().u16(packetId), version, NO_PROPERTIES);
  if (version === Version.v5) writer.bytes(Buffer.from(reasons));
  return writer.packet(Packet.unsuback);
}

/** A DISCONNECT or an AUTH, which the broker sends only in version 5. */
export function outcome(type: number, reason: number, properties: Readonly<Properties>): Buffer {
  return withProperties(new PacketWriter().u8(reason), Version.v5, properties).packet(type);
}

function withProperties(
  writer: PacketWriter,
  version: Version,
  properties: Readonly<Properties>,
): PacketWriter {
  if (version !== Version.v5) return writer;
  const encoded = encodeProperties(properties);
  return writer.varint(encoded.length).bytes(encoded);
}
