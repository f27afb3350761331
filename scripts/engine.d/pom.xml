<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that scripts/engine installs. Nothing is built from it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>carbonfs</groupId>
  <artifactId>engine</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <!-- Spark comes first, so that its versions of shared libraries win. -->
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-core_2.12</artifactId>
      <version>3.1.3</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.12</artifactId>
      <version>3.1.3</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-hive_2.12</artifactId>
      <version>3.1.3</version>
    </dependency>
    <!-- MERGE keeps its work in Avro files. -->
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-avro_2.12</artifactId>
      <version>3.1.3</version>
    </dependency>
    <dependency>
      <groupId>org.apache.carbondata</groupId>
      <artifactId>carbondata-spark_3.1</artifactId>
      <version>2.3.0</version>
      <exclusions>
        <exclusion><groupId>io.confluent</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.databricks</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.apache.spark</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.apache.hadoop</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.apache.hive</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
