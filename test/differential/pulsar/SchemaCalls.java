import java.util.*;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.common.schema.*;

class SchemaCalls extends Scenario {
  static SchemaInfo order(String moreFields) {
    String text = "{'type':'record','name':'Order','fields':[{'name':'id','type':'long'}" + moreFields + "]}";
    return SchemaInfo.builder().name("order").type(SchemaType.AVRO).properties(Map.of())
        .schema(text.replace('\'', '"').getBytes()).build();
  }

  static final SchemaInfo FIRST = order("");
  static final SchemaInfo OPTIONAL = order(",{'name':'note','type':'string','default':''}");
  static final SchemaInfo REQUIRED = order(",{'name':'total','type':'long'}");

  String test(SchemaInfo schema) throws Exception {
    var answer = admin.schemas().testCompatibility(topic, schema);
    return answer.isCompatibility() + " " + answer.getSchemaCompatibilityStrategy();
  }

  public void compatibility() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    attempt("with no schema", () -> test(FIRST));
    admin.schemas().createSchema(topic, FIRST);
    attempt("the same", () -> test(FIRST));
    attempt("an optional field", () -> test(OPTIONAL));
    try {
      note("a required field", test(REQUIRED));
    } catch (PulsarAdminException refusal) {
      // Pulsar's status is 500, and Keyway's 409.
      note("a required field", "refused");
    }
    note("versions", admin.schemas().getAllSchemas(topic).size());
  }

  public void versions() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    attempt("with no schema", () -> admin.schemas().getVersionBySchema(topic, FIRST));
    for (var schema : List.of(FIRST, OPTIONAL)) admin.schemas().createSchema(topic, schema);
    for (var schema : List.of(FIRST, OPTIONAL, REQUIRED))
      attempt("version", () -> admin.schemas().getVersionBySchema(topic, schema));
    attempt("by version", () -> admin.schemas().getSchemaInfo(topic, 1).getSchemaDefinition().contains("note"));
    attempt("latest", () -> admin.schemas().getSchemaInfoWithVersion(topic).getVersion());
    attempt("no such version", () -> admin.schemas().getSchemaInfo(topic, 7));
    perform("incompatible", () -> admin.schemas().createSchema(topic, REQUIRED));
  }
}
